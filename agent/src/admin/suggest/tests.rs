use serde_json::{Value, json};

use super::*;

const A: &str = "aaaaaaaa-0000-4000-8000-000000000000";
const B: &str = "bbbbbbbb-0000-4000-8000-000000000000";

fn line(client: &str, changes: Value) -> String {
    let mut record = json!({
        "schema": "imds-broker.io/audit/v1", "time": "2027-01-01T00:00:00Z", "mode": "audit",
        "namespace": "shop", "pod": "web-1", "serviceAccount": "web", "route": "token", "audience": "https://vault.azure.net",
        "decision": "no_grant", "served": true, "identity": {"type": "UserAssigned", "clientId": client},
    });
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record.to_string()
}

fn suggest(lines: &[String]) -> (Vec<Value>, Vec<String>) {
    let mut traffic = Traffic::default();
    read_log("log", lines.join("\r\n").as_bytes(), &mut traffic).unwrap();
    (traffic.policies(false).iter().map(|policy| json!(policy.spec)).collect(), traffic.warnings)
}

#[test]
fn each_identity_gets_only_its_own_audiences_and_the_unnamed_one_is_the_default() {
    let named = json!({"selector": {"clientId": B}, "audience": "https://storage.azure.com/", "decision": "identity_denied"});
    let (specs, warnings) = suggest(&[
        line(A, json!({})),
        line(A, json!({"audience": "https://vault.azure.net/"})),
        line(B, named),
    ]);
    let identities = json!([
        {"type": "UserAssigned", "clientId": A, "default": true, "resources": ["https://vault.azure.net"]},
        {"type": "UserAssigned", "clientId": B, "resources": ["https://storage.azure.com/"]},
    ]);
    assert_eq!(
        specs,
        [
            json!({"subjects": [{"namespaces": ["shop"], "serviceAccounts": ["web"]}], "identities": identities})
        ]
    );
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn traffic_that_was_refused_or_is_granted_by_now_needs_nothing() {
    let later = json!({"time": "2027-01-02T00:00:00Z", "decision": "ok"});
    assert_eq!(
        suggest(&[line(A, later), line(A, json!({})), line(B, json!({"served": false}))]),
        (vec![], vec![])
    );
}

#[test]
fn a_default_that_another_policy_would_change_is_kept_by_priority() {
    let (specs, _) = suggest(&[line(A, json!({"decision": "ok", "message": "another instead"}))]);
    assert_eq!(specs[0]["priority"], OVERRIDING);
}

#[test]
fn nothing_that_a_pod_sends_becomes_a_wildcard_or_a_record() {
    let quoted = format!(
        "2027-01-01T00:00:00Z  INFO imds-broker: pod a/b asked for GET /{}",
        line(A, json!({}))
    );
    let (specs, warnings) =
        suggest(&[line(A, json!({"audience": "*"})), line(A, json!({"namespace": "*"})), quoted]);
    assert_eq!((specs.len(), warnings.len()), (0, 3), "{warnings:?}");
}

#[test]
fn a_damaged_line_is_named_and_the_rest_still_count() {
    let whole = line(A, json!({}));
    let (specs, warnings) =
        suggest(&[whole[..40].into(), String::new(), format!("[pod/broker-x/broker] {whole}")]);
    assert_eq!((specs.len(), warnings.len()), (1, 1));
    assert!(warnings[0].starts_with("log:1: skipped a damaged line"));
}

#[test]
fn a_grant_for_one_pod_neither_hides_nor_spreads_to_another_of_its_account() {
    let by = |pod, client, decision| {
        line(client, json!({"pod": pod, "selector": {"clientId": client}, "decision": decision}))
    };
    let (specs, warnings) =
        suggest(&[by("y", B, "identity_denied"), by("x", B, "ok"), by("x", A, "ok")]);
    let only_b =
        json!([{"type": "UserAssigned", "clientId": B, "resources": ["https://vault.azure.net"]}]);
    assert_eq!((&specs[0]["identities"], warnings.len()), (&only_b, 0));
}

#[test]
fn keeping_one_pods_default_for_a_whole_account_is_said_aloud() {
    let named = json!({"pod": "y", "selector": {"clientId": B}, "decision": "identity_denied"});
    let (specs, warnings) =
        suggest(&[line(A, json!({"pod": "x", "decision": "ok"})), line(B, named)]);
    assert_eq!(specs[0]["identities"][0]["default"], true);
    assert!(warnings[0].ends_with("granted to the whole account"));
}
