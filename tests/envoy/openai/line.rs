//! The network before a client, which a test can cut at a byte of its choice.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use e2e::plain;
use testkit::wait_for;

pub struct Line {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    /// What has gone to the client.
    carried: Vec<u8>,
}

impl Line {
    pub fn to(target: u16) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let port = plain::listen(move |client| {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).unwrap();
            server.set_nodelay(true).unwrap();
            shared.lock().unwrap().sockets.push(client.try_clone().unwrap());
            thread::scope(|scope| {
                scope.spawn(|| {
                    let _ = io::copy(&mut &client, &mut &server);
                    let _ = server.shutdown(Shutdown::Both);
                });
                let mut bytes = [0; 4096];
                while let Ok(size @ 1..) = (&server).read(&mut bytes) {
                    // Under the lock, so that a test cannot act on bytes which are not noted yet.
                    let mut state = shared.lock().unwrap();
                    if (&client).write_all(&bytes[..size]).is_err() {
                        break;
                    }
                    state.carried.extend(&bytes[..size]);
                }
                let _ = client.shutdown(Shutdown::Both);
            });
        });
        Self { port, state }
    }

    /// Runs `send`, and waits until `text` has gone to the client.
    #[track_caller]
    pub fn wait_to_carry(&self, text: &str, send: impl FnOnce()) {
        self.state.lock().unwrap().carried.clear();
        send();
        wait_for(&format!("{text:?} to reach the client"), || {
            String::from_utf8_lossy(&self.state.lock().unwrap().carried)
                .contains(text)
                .then_some(())
        });
    }

    /// Closes every open connection, at both ends.
    pub fn cut(&self) {
        for socket in self.state.lock().unwrap().sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
