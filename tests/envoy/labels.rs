//! Labels go from a request's headers and verified claims to its record.

use e2e::pool::{self, Pool, Sharing};
use e2e::{Case, Stack, case, fresh_key, jwt};
use serde_json::{Value, json};

static VERIFYING: Pool = Pool::new(Sharing::Alone, |mut config| {
    config.http_filters("front").insert(0, jwt::filter());
    jwt::trust_in_the_proxy(&mut config);
    Stack::start(config, pool::ledger())
})
.without_upstreams();

case!(VERIFYING, once, a_record_has_the_labels_of_its_first_request_and_never_the_key, {
    "labels": { "org": "claim:org_id", "seat": "claim:seat", "plan": "header:x-plan", "ref": "header:x-ref" }
});
fn a_record_has_the_labels_of_its_first_request_and_never_the_key(case: &Case) {
    let token = jwt::sign(json!({ "sub": "user-1", "org_id": "café", "seat": 4711 }));
    let key = fresh_key();
    let request = case.post().bearer(&token).key(&key).header("x-ref", &key);
    let first = request.header("x-plan", b"gold\xff").send().assert_fresh(201);
    request.header("x-plan", "silver").send().assert_replay_of(&first);

    let mut keys = case.stack.ledger().keys();
    keys.args(["list", "--json", "--label", "org=café", "--namespace", &case.namespace]);
    let found: Value = serde_json::from_slice(&keys.output().unwrap().stdout).unwrap();
    assert_eq!(
        found[0]["labels"],
        json!({ "org": "café", "seat": "4711", "plan": "gold\u{fffd}" })
    );
}
