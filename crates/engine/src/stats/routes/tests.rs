use policy::config::testing::{compile, route};
use serde_json::json;

use super::*;

#[test]
fn routes_past_the_cap_share_one_name() {
    let paths: Vec<_> = (0..MAX_ROUTES + 2).map(|number| format!("/r{number}")).collect();
    let routes: Vec<_> = paths.iter().map(|path| json!({ "path": path })).collect();
    let config = compile(json!({ "defaults": { "methods": ["POST"] }, "routes": routes })).unwrap();
    let names = RouteNames::new(&config.routes);
    let counted: Vec<_> =
        paths.iter().map(|path| names.of(&route(&config, "POST", path))).collect();
    assert_eq!(counted.iter().filter(|name| name.route == OTHERS).count(), 2);
    let exported: BTreeSet<_> = names.zeros.into_iter().map(|counter| counter.route).collect();
    assert_eq!(exported.len(), MAX_ROUTES + 1);
    assert_eq!(exported, BTreeSet::from_iter(counted));
}
