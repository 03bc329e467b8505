//! Whatever the order of writing, joining, reading, leaving and waiting, each reader gets exactly the
//! bytes that were written, or is told that its response is broken.

use engine::stats::Event::{Joined, ReaderDropped};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use serde_json::json;

use crate::End::{Broken, Whole};
use crate::{Host, SECOND};

const SEEDS: u64 = 150;
const LIMIT: usize = 256 << 10;
const CHUNK_SIZES: [usize; 6] = [0, 1, 100, 5000, 70_000, 150_000];
const MOST_CHUNKS: usize = 12;

/// How often the runs have met each thing that the property is about.
#[derive(Debug, Default)]
struct Met {
    joiners: u32,
    dropped: u32,
    whole: u32,
}

#[test]
fn each_reader_gets_the_bytes_that_were_written_or_is_broken() {
    // The period is prime, so that a piece in the wrong place shows.
    let bytes = Vec::from_iter((0..MOST_CHUNKS * LIMIT).map(|at| (at % 251) as u8));
    let mut met = Met::default();
    for seed in 0..SEEDS {
        run(seed, &bytes, &mut met);
    }
    assert!(met.joiners > 100 && met.dropped > 20 && met.whole > 100, "{met:?}");
}

fn run(seed: u64, bytes: &[u8], met: &mut Met) {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    let mut host = Host::configured(&json!({
        "limits": { "max_buffered_bytes": LIMIT, "body_timeout": "1s" },
        "defaults": { "max_request_bytes": 1024, "max_response_bytes": LIMIT },
    }));
    let sizes = Vec::from_iter((0..below(MOST_CHUNKS)).map(|_| CHUNK_SIZES[below(6)]));
    let body = &bytes[..sizes.iter().sum()];
    let length = body.len().to_string();
    let head = [(":status", "200"), ("content-length", &length)];
    let first = host.begin_response(&head[..1 + below(2)]);
    let breaks_before = (below(4) == 0).then(|| below(sizes.len() + 1));
    // This one reads all that comes, so nothing but the backend may break its response.
    let eager = host.send(1);

    let mut rest = body;
    for (index, size) in sizes.iter().map(Some).chain([None]).enumerate() {
        for _ in 0..below(6) {
            let id = below(host.clients.len());
            match below(10) {
                0..3 => _ = host.send(below(2)),
                3..7 => _ = host.clients[id].read_piece(),
                7 if id != eager => host.hang_up(id),
                _ => host.wait(SECOND / 2),
            }
            host.read(eager);
        }
        match size {
            _ if breaks_before == Some(index) => {
                host.break_off(first);
                break;
            }
            Some(&size) => host.write(first, rest.split_off(..size).unwrap()),
            None => host.end(first),
        }
        host.read(eager);
    }
    host.read(eager);
    host.wait(SECOND / 2);

    let mut broken = 0;
    for id in 0..host.clients.len() {
        let client = host.read(id);
        assert_eq!(client.has_run, id == first, "seed {seed}");
        if client.head.as_ref().is_some_and(|head| head.status != 200) {
            let code = client.problem_code();
            assert!(["response-not-stored", "overloaded"].contains(&code.as_str()), "seed {seed}");
            continue;
        }
        assert!(body.starts_with(&client.body), "seed {seed}: client {id} got other bytes");
        match client.end {
            Some(Whole) => {
                assert_eq!(client.body.len(), body.len(), "seed {seed}");
                // Only the ledger may serve a response that broke off after its stated length.
                let was_joined =
                    client.reader.is_some() && client.header("content-length").is_none();
                assert!(breaks_before.is_none() || (id != first && !was_joined), "seed {seed}");
                met.whole += 1;
            }
            Some(Broken) if breaks_before.is_some() => {}
            Some(Broken) => {
                assert_ne!(id, eager, "seed {seed}");
                broken += 1;
            }
            None => assert!(client.has_left, "seed {seed}: client {id} waits for ever"),
        }
    }
    assert!(broken <= host.count(ReaderDropped), "seed {seed}");
    host.assert_empty();
    met.joiners += host.count(Joined);
    met.dropped += host.count(ReaderDropped);
}
