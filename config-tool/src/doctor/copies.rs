//! Finds a route that has changed since `adopt` copied it.

use super::{Report, codes};
use crate::copies;
use crate::proxy::Proxy;

pub fn check<'a>(proxy: &'a Proxy<'a>, report: &mut Report) {
    let stand_ins = copies::stand_ins(proxy);
    for copies in proxy.managers.iter().flat_map(|manager| copies::find(manager, &stand_ins)) {
        let detail =
            format!("this copy differs from its original at {}", copies.original.at.place());
        if copies.protected_differs(&stand_ins) {
            report.add(codes::COPY_DIFFERS, &copies.protected.at, &detail);
        }
        if let Some(direct) = copies.differing_direct() {
            report.add(codes::COPY_DIFFERS, &direct.at, detail);
        }
    }
}
