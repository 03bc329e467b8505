//! Both charts in a real Kubernetes API server that has Istio's CRDs. No controller
//! runs, so there are no pods.

use std::process::Command;

use e2e::manual::Page;
use e2e::paths;
use serde_json::{Value, json};
use testkit::{Pki, Process, Scratch, free_port};

use crate::output;

struct Cluster {
    _servers: [Process; 2],
    home: Scratch,
}

impl Cluster {
    fn start() -> Self {
        let (home, pki) = (Scratch::new(), Pki::new());
        let (identity, programs) = (pki.server(), paths::repository(".tools/kubernetes/bin"));
        std::os::unix::fs::symlink(paths::repository("envoy"), home.path().join("envoy")).unwrap();
        home.write("tls.crt", identity.certificate);
        home.write("tls.key", identity.key);
        home.write("ca.crt", pki.ca());
        home.write("tokens", "for-the-test,admin,admin,system:masters");
        let [store, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let port = free_port();
        let spawn = |name: &str, flags: String| {
            let mut command = Command::new(programs.join(name));
            command.args(flags.split_whitespace()).current_dir(home.path()).env_clear();
            Process::spawn(name, &mut command)
        };
        let etcd = spawn(
            "etcd",
            format!(
                "--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peers} \
                 --initial-advertise-peer-urls={peers} --initial-cluster=default={peers} --unsafe-no-fsync"
            ),
        );
        let mut server = spawn(
            "kube-apiserver",
            format!(
                "--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
                 --secure-port={port} --endpoint-reconciler-type=none --token-auth-file=tokens \
                 --tls-cert-file=tls.crt --tls-private-key-file=tls.key --authorization-mode=RBAC \
                 --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key \
                 --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/16 \
                 --feature-gates=ImageVolume=true"
            ),
        );
        let cluster = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt" });
        let config = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": "for-the-test" } }],
        });
        home.write("kubeconfig", config.to_string());
        server.wait_for_port(port);
        server.wait_until("become ready", |_| {
            shell(&home, "kubectl get --raw /readyz").output().unwrap().status.success()
        });
        Self { _servers: [server, etcd], home }
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        output(&mut shell(&self.home, script))
    }

    #[track_caller]
    fn assert_refused(&self, script: &str, cause: &str) {
        let output = shell(&self.home, script).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{script}: {message}");
    }

    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(&format!("kubectl get -o json {what}"))).unwrap()
    }

    fn pod(&self, namespace: &str, deployment: &str) -> Value {
        self.get(&format!("-n {namespace} deployment {deployment}"))["spec"]["template"].take()
    }

    #[track_caller]
    fn assert_unpatched(&self, namespace: &str, deployment: &str) {
        let pod = self.pod(namespace, deployment).to_string();
        let left = ["idempotency", "preStop", "$patch"].iter().find(|it| pod.contains(*it));
        assert_eq!(left, None, "{pod}");
    }

    fn create(&self, resource: &Value) {
        self.home.write("resource.json", resource.to_string());
        self.run("kubectl create -f ~/resource.json");
    }

    /// Defines a kind that takes any fields, unless the file of CRDs has defined it.
    fn define(&self, kind: &str, name: &str) {
        if !self.run(&format!("kubectl get crd {name} --ignore-not-found")).is_empty() {
            return;
        }
        eprintln!("ISTIO_CRDS has no {name}, so the fields of a {kind} are not checked");
        let (plural, group) = name.split_once('.').unwrap();
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        self.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": name, "annotations": { "api-approved.kubernetes.io": "unapproved" } },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
            },
        }));
    }

    /// Installs the filter's chart, and runs the check and the patch that its notes print.
    fn install(&self, namespace: &str, name: &str, flags: &str, deployment: &str) {
        let notes =
            self.run(&format!("helm -n {namespace} install {name} envoy/istio/filter {flags}"));
        let commands = notes.lines().filter_map(|line| line.strip_prefix("    "));
        let commands: Vec<_> = commands.take(2).collect();
        assert!(self.run(commands[0]).starts_with("valid"), "{notes}");
        assert!(
            self.run(&format!("DEPLOYMENT={deployment}; {}", commands[1])).ends_with("patched")
        );
        self.run(&format!("helm -n {namespace} get manifest {name} | {VALIDATE}"));
    }
}

/// The command that leaves a release's ConfigMap with the annotation that chart 0.2.0 wrote.
fn as_of_0_2_0(namespace: &str, release: &str, place: &str) -> String {
    let fixed = json!({ "module.delivery": "volume", "target.kind": place });
    format!(
        "kubectl -n {namespace} annotate --overwrite --field-manager helm configmap {release}-pod 'idempotency/fixed={fixed}'"
    )
}

const VALIDATE: &str = "kubectl apply --dry-run=server --validate=strict -f -";

/// A shell that knows of no other cluster than the test's.
fn shell(home: &Scratch, script: &str) -> Command {
    let tools = [paths::repository(".tools/kubernetes/bin"), paths::helm().with_file_name("")];
    let path = tools.into_iter().chain([paths::programs(), "/usr/bin".into(), "/bin".into()]);
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(home.path()).env_clear();
    bash.env("PATH", std::env::join_paths(path).unwrap()).env("HOME", home.path());
    bash.env("KUBECONFIG", home.path().join("kubeconfig"));
    bash.env("ISTIO_CRDS", std::env::var_os("ISTIO_CRDS").expect("ISTIO_CRDS"));
    bash
}

/// The blocks of commands in `docs/istio.md`, without those that need a registry or a pod.
fn manual() -> Vec<String> {
    let page = std::fs::read_to_string(paths::repository("docs/istio.md")).unwrap();
    let can_run = |line: &&str| {
        !["make ", "docker ", "crane ", " exec ", " rollout "].iter().any(|it| line.contains(it))
    };
    let blocks = page.split("```sh\n").skip(1).map(|it| it.split_once("```").unwrap().0);
    let values = page.split("```yaml\n").nth(1).unwrap().split_once("```").unwrap().0;
    let write = format!("cat >values.yaml <<'END'\n{values}END");
    let commands = blocks.map(|it| it.lines().filter(can_run).collect::<Vec<_>>().join("\n"));
    [write].into_iter().chain(commands).filter(|it| !it.is_empty()).collect()
}

fn follow_the_manual(cluster: &Cluster) {
    let [values, ledger, observe, enforce, remove] = &manual()[..] else {
        panic!("{:#?}", manual())
    };
    let run = |script: &str| cluster.run(&format!("STORE_URL=postgres://db/ledger\n{script}"));
    let settings = || cluster.get("-n shop envoyfilter orders-idempotency").to_string();
    for script in [values, ledger, observe] {
        run(script);
    }
    run("kubectl -n idempotency get deployment,service,pdb,authorizationpolicy idempotency-ledger");
    assert!(settings().contains("observe"));
    assert_eq!(cluster.pod("shop", "orders")["metadata"]["labels"]["idempotency"], "orders");
    run(enforce);
    assert!(!settings().contains("observe"));
    run(remove);
    cluster.assert_unpatched("shop", "orders");
}

#[test]
#[ignore = "run by `make check-istio`"]
fn the_charts_install_upgrade_and_uninstall() {
    let cluster = Cluster::start();
    cluster.run(r#"kubectl create -f "$ISTIO_CRDS""#);
    cluster.define("AuthorizationPolicy", "authorizationpolicies.security.istio.io");
    cluster.define("Gateway", "gateways.gateway.networking.k8s.io");
    cluster.run(
        "kubectl wait --for condition=established crd --all
         for name in shop istio-ingress; do kubectl create namespace $name; done
         kubectl -n shop create deployment orders --image orders
         kubectl -n istio-ingress create deployment istio-ingress --image istio-proxy",
    );
    cluster.create(&json!({
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "Gateway",
        "metadata": { "name": "waypoint", "namespace": "shop" },
        "spec": {
            "gatewayClassName": "istio-waypoint",
            "listeners": [{ "name": "mesh", "port": 15008, "protocol": "HBONE" }],
        },
    }));

    follow_the_manual(&cluster);
    let page = Page::read("docs/proxy.md");
    let [with_a_sidecar] = page.blocks("yaml");
    cluster.home.write("sidecar.yaml", with_a_sidecar);
    cluster.run(&format!("{VALIDATE} <sidecar.yaml"));

    for (namespace, deployment, place) in
        [("shop", "orders", "sidecar"), ("istio-ingress", "istio-ingress", "gateway")]
    {
        let values = format!("-f envoy/istio/values/{place}.yaml");
        let pod = || cluster.pod(namespace, deployment);
        let upgrade = |name: &str, change: &str| {
            format!(
                "helm -n {namespace} upgrade {name} envoy/istio/filter --reuse-values --set {change}"
            )
        };
        cluster.install(namespace, "first", &values, deployment);
        assert_eq!(pod()["metadata"]["labels"]["idempotency"], "first");
        assert!(pod()["spec"]["volumes"][0]["image"]["reference"].is_string());
        cluster.run(&upgrade("first", "module.image=filter:2"));
        let from_0_2_0 = format!(
            "{} && {}",
            as_of_0_2_0(namespace, "first", place),
            upgrade("first", "module.image=filter:3")
        );
        if place == "sidecar" {
            cluster.run(&from_0_2_0);
        } else {
            cluster
                .assert_refused(&from_0_2_0, "gateway of chart 0.2.0 cannot be upgraded in place");
        }
        cluster.assert_refused(&upgrade("first", "config.defaults.wiat=1s"), "wiat");
        cluster.assert_refused(
            &upgrade("first", "module.delivery=wasmplugin"),
            "cannot change in place",
        );

        cluster.install(
            namespace,
            "second",
            &format!("{values} --set module.delivery=wasmplugin"),
            deployment,
        );
        assert_eq!(pod()["metadata"]["labels"]["idempotency"], "second");
        cluster.run(&upgrade("second", "config.defaults.mode=observe"));
        cluster.assert_refused(
            &upgrade("second", "module.image=filter:2"),
            "module.image cannot change in place",
        );
        let port = match place {
            "sidecar" => "target.ports[0]=81",
            _ => "target.servers[0].port=81,target.servers[0].routes=http.81",
        };
        for change in [port, "target.selector.version=v2"] {
            cluster.assert_refused(&upgrade("second", change), "cannot change in place");
        }
        let plugins = cluster.get(&format!("-n {namespace} wasmplugins"))["items"].take();
        let both = [0, 1].map(|index| &plugins[index]["spec"]);
        assert!(
            both.iter()
                .all(|it| it["failStrategy"] == "FAIL_OPEN" && it["url"] != "oci://filter:2")
        );

        cluster.run(&format!("helm -n {namespace} uninstall first second"));
        cluster.run(&format!(
            "kubectl -n {namespace} patch deployment {deployment} --patch-file envoy/istio/unpatch.yaml"
        ));
        cluster.assert_unpatched(namespace, deployment);
    }

    cluster.install("shop", "orders", "-f envoy/istio/values/waypoint.yaml", "");
    let gateway = cluster.get("-n shop gateway waypoint");
    assert_eq!(gateway["spec"]["infrastructure"]["parametersRef"]["name"], "orders-pod");
    cluster.assert_refused(
        &format!(
            "{} && helm -n shop upgrade orders envoy/istio/filter --reuse-values",
            as_of_0_2_0("shop", "orders", "waypoint")
        ),
        "waypoint of chart 0.2.0 cannot be upgraded in place",
    );
    // istiod merges the patch into the waypoint's Deployment, which has the same container as a gateway's.
    cluster.run(
        r#"kubectl -n shop create deployment waypoint --image istio-proxy
           kubectl -n shop patch deployment waypoint \
             --patch "$(kubectl -n shop get configmap orders-pod -o jsonpath='{.data.deployment}')"
           helm -n shop uninstall orders"#,
    );
    assert_eq!(cluster.get("-A envoyfilters,wasmplugins")["items"], json!([]));

    let misspelt = "helm template envoy/istio/filter -f envoy/istio/values/sidecar.yaml --kube-version 1.35.0 \
                    --set module.delivery=wasmplugin | sed s/failStrategy/failPolicy/";
    cluster.assert_refused(&format!("{misspelt} | {VALIDATE}"), "failPolicy");
}
