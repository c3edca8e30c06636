//! Whether the caller's roles allow an action, as Azure's role-based access control decides it.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::arm::Arm;
use super::credential::Caller;
use super::id::Scope;
use super::roles;

const API_VERSION: &str = "2022-04-01";

/// An operation's name, such as `Microsoft.Compute/virtualMachines/read`.
#[derive(Clone, Debug, Serialize)]
pub struct Action(String);

impl Action {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn provider(&self) -> String {
        self.0.split('/').next().unwrap_or_default().to_lowercase()
    }
}

impl FromStr for Action {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let is_name = |part: &str| {
            part.contains(char::is_alphanumeric)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:$".contains(c))
        };
        if text.contains('/') && text.split('/').all(is_name) {
            Ok(Self(text.to_owned()))
        } else {
            Err(
                "name one action, without wildcards, such as Microsoft.Compute/virtualMachines/read",
            )
        }
    }
}

/// Roles list the two kinds apart: even Owner's `*` allows no data action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Manages a resource, through ARM
    Control,
    /// Uses the data in a resource
    Data,
}

/// What one of the caller's roles allows.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Permission {
    actions: Option<Vec<String>>,
    not_actions: Option<Vec<String>>,
    data_actions: Option<Vec<String>>,
    not_data_actions: Option<Vec<String>>,
}

impl Permission {
    /// The pattern that takes the action in, and the one that takes it out again.
    fn patterns(&self, action: &Action, kind: Kind) -> [Option<&String>; 2] {
        let lists = match kind {
            Kind::Control => [&self.actions, &self.not_actions],
            Kind::Data => [&self.data_actions, &self.not_data_actions],
        };
        lists.map(|list| list.iter().flatten().find(|pattern| matches(pattern, action.as_str())))
    }
}

/// Whether an action fits a role's pattern, in which `*` stands for any text.
pub fn matches(pattern: &str, action: &str) -> bool {
    let (pattern, action) = (pattern.to_lowercase(), action.to_lowercase());
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == action };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    if !action.starts_with(start) {
        return false;
    }
    // `/*/` also fits a single slash: Managed Identity Operator has `userAssignedIdentities/*/read`.
    let after = |text: &str, at: usize| at + text.len() - usize::from(text.ends_with('/'));
    let position = middle.split('*').try_fold(after(start, 0), |position, part| {
        Some(after(part, position + action[position..].find(part)?))
    });
    position.is_some_and(|position| action[position..].ends_with(end))
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub action: Action,
    pub kind: Kind,
    /// Whether the kind is a guess, because Azure's catalogue did not give it.
    pub kind_assumed: bool,
    pub allowed: bool,
    pub reason: String,
    /// For a no, the command that would make it a yes.
    pub command: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Answers {
    pub caller: Caller,
    pub scope: Scope,
    pub actions: Vec<Answer>,
}

/// Answers for each action. One that is of both kinds, as some are, gets two answers.
pub async fn can_i(
    arm: &Arm,
    actions: &[Action],
    kind: Option<Kind>,
    scope: Scope,
) -> anyhow::Result<Answers> {
    let caller = arm.caller().await?;
    let path = format!("{scope}/providers/Microsoft.Authorization/permissions");
    let held: Vec<Permission> =
        arm.list(&path, API_VERSION).await.context("cannot read the caller's permissions")?;
    let mut catalogues = HashMap::new();
    let mut answers = Vec::new();
    for action in actions {
        let provider = action.provider();
        if kind.is_none() && !catalogues.contains_key(&provider) {
            let path = format!("/providers/Microsoft.Authorization/providerOperations/{provider}");
            // Not every caller may read it, and the answer says when it had to guess.
            let catalogue: Catalogue = arm.get(&path, API_VERSION).await.unwrap_or_default();
            catalogues.insert(provider.clone(), catalogue);
        }
        let mut kinds = catalogues.get(&provider).map(|it| it.kinds(action)).unwrap_or_default();
        kinds.extend(kind);
        let kind_assumed = kinds.is_empty();
        if kind_assumed {
            kinds.push(guess_kind(action));
        }
        for kind in kinds {
            let (allowed, reason) = decide(&held, action, kind);
            let role = roles::suggest(action.as_str(), kind).unwrap_or("ROLE");
            let command = (!allowed).then(|| caller.role_command(role, scope.as_str()));
            let action = action.clone();
            answers.push(Answer { action, kind, kind_assumed, allowed, reason, command });
        }
    }
    Ok(Answers { caller, scope, actions: answers })
}

fn guess_kind(action: &Action) -> Kind {
    if roles::suggest(action.as_str(), Kind::Data).is_some() { Kind::Data } else { Kind::Control }
}

/// Roles add up: one role's exclusion takes nothing away from another role.
fn decide(held: &[Permission], action: &Action, kind: Kind) -> (bool, String) {
    let mut reason = "no role held here includes it".to_owned();
    for permission in held {
        match permission.patterns(action, kind) {
            [Some(pattern), None] => return (true, format!("a role includes {pattern}")),
            [Some(pattern), Some(exclusion)] => {
                reason = format!("a role includes {pattern}, but excludes {exclusion}");
            }
            [None, _] => {}
        }
    }
    (false, reason)
}

/// The operations of a provider, or of one of its resource types.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Catalogue {
    operations: Vec<Operation>,
    resource_types: Vec<Catalogue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    name: String,
    is_data_action: Option<bool>,
}

impl Catalogue {
    fn kinds(&self, action: &Action) -> Vec<Kind> {
        let listed_as = |kind: &Kind| {
            let mut all = self.resource_types.iter().chain([self]).flat_map(|it| &it.operations);
            all.any(|operation| {
                operation.name.eq_ignore_ascii_case(action.as_str())
                    && (operation.is_data_action == Some(true)) == (*kind == Kind::Data)
            })
        };
        [Kind::Control, Kind::Data].into_iter().filter(listed_as).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_span_segments_and_ignore_letter_case() {
        for (pattern, action, expected) in [
            ("*", "A/b/write", true),
            ("*/read", "A/b/c/READ", true),
            ("*/read", "A/b/readMetadata/action", false),
            ("A/*/Write", "a/b/c/write", true),
            ("A/b/*", "A/bc/read", false),
            ("A/b/*/assign/action", "A/b/assign/action", true),
            ("A/*/c/*/read", "A/b/c/d/read", true),
            ("A/*/c/*/read", "A/b/d/read", false),
            ("A/b*b/read", "A/b/read", false),
            ("A/b/read", "A/b/read/more", false),
        ] {
            assert_eq!(matches(pattern, action), expected, "{pattern} and {action}");
        }
    }

    #[test]
    fn an_exclusion_holds_only_within_its_role() {
        let list = |pattern: &str| Some(vec![pattern.to_owned()]);
        let action = "A/b/write".parse().unwrap();
        let wide =
            Permission { actions: list("*"), not_actions: list("A/*"), ..Default::default() };
        let held = [wide, Permission { actions: list("A/b/*"), ..Default::default() }];
        assert!(!decide(&held[..1], &action, Kind::Control).0);
        assert!(decide(&held, &action, Kind::Control).0);
        assert!(!decide(&held, &action, Kind::Data).0);
    }
}
