//! The CustomResourceDefinition, generated from the policy types.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{GROUP, KIND, PLURAL, Spec, VERSION};

/// Every field that narrows a grant is nullable. Otherwise the API server would drop a
/// `podSelector:` that was left blank, and the broker could not see the slip and refuse it.
pub fn crd() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut spec = settings.into_generator().into_root_schema_for::<Spec>();
    spec.remove("title");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{PLURAL}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": KIND, "listKind": format!("{KIND}List"), "plural": PLURAL, "singular": "identitypolicy"},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": [
                    {"name": "Priority", "type": "integer", "jsonPath": ".spec.priority"},
                    {"name": "Namespaces", "type": "string", "jsonPath": ".spec.subjects[0].namespaces"},
                    {"name": "Service accounts", "type": "string", "jsonPath": ".spec.subjects[0].serviceAccounts"},
                    {"name": "Identity", "type": "string", "jsonPath": ".spec.identities[0].type"},
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                ],
                "schema": {"openAPIV3Schema": {
                    "description": "Grants pods the use of their node's Azure managed identities.",
                    "type": "object",
                    "required": ["spec"],
                    "properties": {"spec": spec},
                }},
            }],
        },
    })
}
