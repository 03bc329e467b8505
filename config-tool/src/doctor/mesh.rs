//! Makes the checks that apply only to an Istio proxy, and gives advice in the terms of Istio and the chart.

mod advice;
mod gateway;
mod preview;
mod waypoint;

use std::time::Duration;

use policy::config::size_text;

pub use self::advice::advise;
pub use self::preview::{Values, examine_with_values};
use super::instance::Instance;
use super::{Report, codes};
use crate::document::{At, Document};

/// What the chart's buffer leaves above `max_request_bytes`.
const BUFFER_ROOM: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Sidecar,
    Gateway,
    Waypoint,
}

/// A proxy that Istio runs.
pub struct Mesh<'a> {
    place: Place,
    /// What the agent has told istiod about the pod.
    metadata: At<'a>,
}

impl<'a> Mesh<'a> {
    /// Returns `None` unless this is the dump of an Istio proxy.
    pub fn of(document: &'a Document) -> Option<Self> {
        let node = At::root(&document.root).all("configs.bootstrap.node").pop()?;
        let place = match node.get("id").text().split_once('~')?.0 {
            "sidecar" => Place::Sidecar,
            "router" => Place::Gateway,
            "waypoint" => Place::Waypoint,
            _ => return None,
        };
        Some(Self { place, metadata: node.get("metadata") })
    }

    pub fn check(&self, instance: &Instance<'a>, report: &mut Report) {
        self.check_drain(instance, report);
        check_buffer(instance, report);
        gateway::check(instance, report);
        waypoint::check(instance, report);
    }

    /// A stopping proxy, and a listener that is replaced, cut off the calls that outlast these times.
    fn check_drain(&self, instance: &Instance<'a>, report: &mut Report) {
        // A duplicate may wait for an attempt that fails, ask what became of it, and only then run.
        let requests = instance.settings().map(|it| {
            let lookup = it.lookup.path.as_ref().map_or(Duration::ZERO, |_| it.lookup.timeout);
            it.wait + lookup + it.forward.timeout
        });
        let Some(request) = requests.max() else { return };
        // A drain must also cover the reservation and the write of the outcome, with a second to spare.
        let needed = request + 2 * instance.config().ledger.timeout + Duration::from_secs(1);
        for name in ["terminationDrainDuration", "drainDuration"] {
            let field = self.metadata.get("PROXY_CONFIG").get(name);
            if let Some(time) = field.duration().filter(|it| *it < needed) {
                let (has, needs) = (time.as_secs(), needed.as_millis().div_ceil(1000));
                let detail = format!(
                    "`{name}` is {has}s, and the routes need `pod: {{ drainSeconds: {needs} }}`"
                );
                return report.add(codes::DRAIN_SHORT, &field, detail);
            }
        }
    }
}

fn check_buffer(instance: &Instance<'_>, report: &mut Report) {
    for manager in instance.managers() {
        let fronts = instance.fronts.iter().filter(|hop| hop.manager.at.is(&manager.at));
        let Some(largest) = fronts.map(|hop| hop.settings.max_request_bytes).max() else {
            continue;
        };
        let field = manager.listener.get("per_connection_buffer_limit_bytes");
        let limit = field.number().unwrap_or(1 << 20) as usize;
        if limit <= largest {
            let detail = format!(
                "Envoy buffers {}, and the routes need `pod: {{ bufferBytes: {} }}`",
                size_text(limit as _),
                largest + BUFFER_ROOM
            );
            report.add(codes::BUFFER_SHORT, &field, detail);
        }
    }
}

/// Whether the filter's call goes to the cluster that the route chose, as in the chart's waypoint.
/// [`Mesh::check`] then says what the call skips.
pub fn calls_the_chosen_cluster(instance: &Instance<'_>) -> bool {
    waypoint::selector(instance).is_some()
}
