//! What can go wrong, and how often it does in one run.

use crate::dice::Dice;

macro_rules! faults {
    ($($variant:ident, $name:literal, $rate:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($variant,)* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// In the worst weather, how many in a thousand chances it takes.
            fn worst_rate(self) -> usize {
                match self { $(Self::$variant => $rate,)* }
            }
        }
    };
}

faults! {
    // One chance for each ledger call, or each round of store steps. These stay first.
    CallNotSent, "ledger call not started", 30;
    CallLost, "ledger call lost", 60;
    CallDelayed, "ledger call delayed", 120;
    CallDuplicated, "ledger call duplicated", 200;
    CallReset, "ledger call reset on its way", 60;
    ReplyLost, "ledger reply lost", 60;
    ReplyDelayed, "ledger reply delayed", 100;
    ReplyGarbled, "ledger reply cut short", 30;
    LedgerBusy, "ledger call shed as overloaded", 150;
    StoreDelayed, "store step or answer delayed", 50;
    StoreRepeated, "store step repeated", 50;
    StoreAnswerLost, "store answer lost", 50;
    UnguardedLedger, "ledger too old for a guard", 30;
    ReplyFull, "ledger reply without room for payloads", 400;
    // One chance for each lookup.
    LookupFails, "lookup failed or misrouted", 300;
    LookupSlow, "lookup's answer delayed", 500;
    // One chance for each request.
    RequestLost, "request lost on its way to a backend with a lookup", 400;
    LateCommit, "backend committed late", 600;
    StaleReplica, "backend's replica lagged", 400;
    HangUp, "client gave up", 400;
    SlowClient, "client slow to read the stub's response", 300;
    ClientMimics, "client sent the stub's mark", 200;
    WorkerStall, "worker kept busy by a request", 30;
    LaterFilterWorks, "later filter did the work", 200;
    BackendMimics, "backend sent the proxy's mark", 200;
    BackendUnreachable, "backend not reached", 150;
    BackendReset, "backend connection reset", 150;
    BackendSlow, "backend slow", 300;
    ResponseCut, "response cut off", 100;
    // One chance for each piece of a response that a native proxy's client reads.
    SlowReader, "client slow to read a piece", 200;
    ReaderHangsUp, "client hung up in mid-response", 120;
    ReaderVanishes, "client vanished in mid-response", 20;
    // Ten chances a second.
    ProxyCrash, "proxy crashed", 40;
    ProxyPause, "proxy paused", 40;
    ProxyPartition, "proxy cut off from the ledgers", 40;
    Hog, "one caller opened many uploads", 60;
    Reload, "configuration reloaded", 60;
    LedgerCrash, "ledger crashed", 60;
    StoreDown, "store down", 20;
    StoreFull, "store full", 40;
}

impl Fault {
    fn fails_the_ledger(self) -> bool {
        use Fault::{LedgerCrash, ProxyPartition, StoreAnswerLost, StoreDown, StoreFull};
        self <= StoreAnswerLost
            || [ProxyPartition, LedgerCrash, StoreDown, StoreFull].contains(&self)
    }
}

/// Each run leaves some faults out, because a fault that is always there hides the rarer ones.
pub struct Weather(Vec<usize>);

impl Weather {
    pub fn roll(dice: &mut Dice) -> Self {
        let mildness = dice.pick(&[1, 1, 2, 8]);
        // Where the ledger never fails, whatever passes for its failure stands out.
        let sound = dice.percent(25);
        let rate = |fault: &Fault| match fault {
            Fault::LedgerBusy | Fault::WorkerStall if sound => 3 * fault.worst_rate(),
            _ if sound && fault.fails_the_ledger() => 0,
            _ => dice.pick(&[0, 1, 2]) * fault.worst_rate() / (2 * mildness),
        };
        Self(Fault::ALL.iter().map(rate).collect())
    }

    pub fn brings(&self, fault: Fault, dice: &mut Dice) -> bool {
        let rate = self.0[fault as usize];
        rate > 0 && dice.below(1000) < rate
    }
}
