use serde_json::json;

use super::*;

fn host(labels: Value) -> Value {
    let mut node = json!({
        "metadata": {"name": "node", "labels": {"kubernetes.io/os": "linux"}},
        "status": {"addresses": [{"type": "InternalIP", "address": "10.224.0.4"}]},
    });
    for (key, value) in labels.as_object().unwrap() {
        node["metadata"]["labels"][key] = value.clone();
    }
    node
}

fn workload(namespace: &str, labels: Value, mut spec: Value) -> Workload {
    spec["nodeName"] = "node".into();
    let metadata = json!({"namespace": namespace, "name": "pod", "labels": labels});
    Workload::read(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn nmi() -> Workload {
    let spec = json!({"hostNetwork": true, "containers": [{"image": "aad-pod-identity/nmi:1"}]});
    workload("kube-system", json!({}), spec)
}

/// One node, and the pod app=web in the namespace `a`, under policies with these specs.
fn survey(node: Value, specs: &[Value]) -> Survey {
    let policy = |spec| {
        EgressPolicy::read(json!({"metadata": {"namespace": "a", "name": "np"}, "spec": spec}))
    };
    Survey {
        nodes: vec![Host::read(node).unwrap()],
        workloads: vec![workload("a", json!({"app": "web"}), json!({}))],
        egress: specs.iter().filter_map(|spec| policy(spec).unwrap()).collect(),
        ..Survey::default()
    }
}

fn egress(rules: Value) -> Value {
    json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules})
}

fn to(cidr: &str) -> Value {
    json!({"to": [{"ipBlock": {"cidr": cidr}}]})
}

fn codes(survey: &Survey) -> String {
    Vec::from_iter(survey.findings(2590).iter().map(|finding| finding.code)).join(" ")
}

#[test]
fn a_rule_lets_a_pod_reach_the_broker_only_by_the_nodes_address_and_the_port() {
    let blocked = "egress-blocked";
    for (rule, expected) in [
        (json!({}), ""),
        (to("10.224.0.0/16"), ""),
        (to("10.225.0.0/16"), blocked),
        (to("::/0"), blocked),
        (json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}]}), blocked),
        (json!({"to": [{"namespaceSelector": {}}]}), blocked),
        (json!({"to": [], "ports": [{"port": 2590}]}), ""),
        (json!({"ports": [{"protocol": "TCP"}]}), ""),
        (json!({"ports": [{"port": 2000, "endPort": 2590}]}), ""),
        (json!({"ports": [{"port": 2000, "endPort": 2589}]}), blocked),
        (json!({"ports": [{"port": 2590, "protocol": "UDP"}]}), blocked),
        (json!({"ports": [{"port": "http"}]}), blocked),
    ] {
        // Policies add up, so the rule counts though it is in another.
        let specs = [egress(json!([to("169.254.169.254/32")])), egress(json!([rule]))];
        assert_eq!(codes(&survey(host(json!({})), &specs)), expected, "{rule}");
    }
}

#[test]
fn a_policy_counts_only_for_the_egress_of_the_pods_that_it_selects() {
    let deny = |pods, kind| json!({"podSelector": pods, "policyTypes": [kind]});
    let under = |spec| survey(host(json!({})), &[spec]);
    assert_eq!(codes(&under(deny(json!({}), "Ingress"))), "");
    assert_eq!(codes(&under(deny(json!({"matchLabels": {"app": "db"}}), "Egress"))), "");

    let mut denied = under(deny(json!({"matchLabels": {"app": "web"}}), "Egress"));
    assert_eq!(codes(&denied), "egress-closed");
    denied.workloads[0].pod.labels.insert("aadpodidbinding".into(), "x".into());
    assert_eq!(codes(&denied), "egress-blocked");
    denied.workloads[0].pod.id.namespace = "b".into();
    assert_eq!(codes(&denied), "");
}

#[test]
fn a_policy_that_keeps_pods_from_imds_would_no_longer_do_so() {
    let block = json!({"cidr": "0.0.0.0/0", "except": ["169.254.169.254/32"]});
    let survey = survey(host(json!({})), &[egress(json!([{"to": [{"ipBlock": block}]}]))]);
    assert_eq!(codes(&survey), "egress-opened");
}

#[test]
fn a_rule_written_for_nmi_does_not_reach_the_broker() {
    let mut survey = survey(host(json!({})), &[egress(json!([to("127.0.0.1/32")]))]);
    survey.workloads.push(nmi());
    assert_eq!(codes(&survey), "nmi egress-blocked");
}

#[test]
fn on_cilium_no_block_of_addresses_reaches_the_node() {
    let node = || host(json!({"kubernetes.azure.com/ebpf-dataplane": "cilium"}));
    assert_eq!(codes(&survey(node(), &[egress(json!([to("0.0.0.0/0")]))])), "egress-blocked");
    assert_eq!(codes(&survey(node(), &[egress(json!([{}]))])), "");
}

#[test]
fn a_node_is_judged_by_its_labels_and_addresses() {
    let with_range = |labels| {
        let mut node = host(labels);
        node["spec"] = json!({"podCIDR": "10.244.0.0/24"});
        node
    };
    let mut ipv6 = host(json!({}));
    ipv6["status"]["addresses"][0]["address"] = "fd00::4".into();
    let (aks, overlay) = ("kubernetes.azure.com/cluster", "kubernetes.azure.com/azure-cni-overlay");
    for (node, expected) in [
        (host(json!({aks: "group"})), ""),
        (host(json!({"kubernetes.io/os": "windows"})), "no-broker"),
        (host(json!({"type": "virtual-kubelet"})), "no-broker"),
        (host(json!({"kubernetes.azure.com/ebpf-host-routing": "true"})), "ebpf-host-routing"),
        (ipv6, "no-ipv4"),
        (with_range(json!({aks: "group"})), "kubenet"),
        (with_range(json!({aks: "group", overlay: "true"})), ""),
    ] {
        assert_eq!(codes(&survey(node.clone(), &[])), expected, "{node}");
    }
}

#[test]
fn ciliums_settings_show_host_routing_and_endpoint_routes() {
    let (replacement, masquerade) = ("kube-proxy-replacement", "enable-bpf-masquerade");
    let (legacy, routes) = ("enable-host-legacy-routing", "enable-endpoint-routes");
    for (on, expected) in [
        (&[replacement, masquerade][..], "ebpf-host-routing"),
        (&[replacement, masquerade, legacy], "reverse-path"),
        (&[replacement, masquerade, legacy, routes], ""),
        (&[replacement, routes], ""),
    ] {
        let cilium = Some(on.iter().map(|&key| (key.into(), "true".into())).collect());
        assert_eq!(codes(&Survey { cilium, ..survey(host(json!({})), &[]) }), expected, "{on:?}");
    }
}

#[test]
fn host_network_pods_need_attention_outside_kube_system() {
    let levels = |namespace, labels| {
        let workloads = vec![workload(namespace, labels, json!({"hostNetwork": true}))];
        let findings = Survey { workloads, ..Survey::default() }.findings(2590);
        Vec::from_iter(findings.iter().map(|finding| finding.level))
    };
    assert_eq!(levels("kube-system", json!({})), [Level::Note]);
    assert_eq!(levels("monitoring", json!({})), [Level::Attention]);
    assert_eq!(levels("broker", json!({"app.kubernetes.io/name": "imds-broker"})), []);
}
