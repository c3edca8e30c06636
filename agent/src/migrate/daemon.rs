//! Recognises aad-pod-identity's own pods, and reads how they were started.

use serde_json::Value;

use crate::caller::Pod;
use crate::sources::Manifest;

/// How aad-pod-identity matched bindings to pods. Where its pods disagree, the later one holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Mode {
    /// A binding reaches every namespace, unless its identity is annotated as namespaced
    Standard,
    /// Standard mode with forceNamespaced
    Namespaced,
    /// Without MIC and always namespaced, as in the AKS add-on
    Managed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// The proxy on each node.
    Nmi,
    /// The controller that attaches and detaches identities.
    Mic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Daemon {
    pub program: Program,
    /// `None` if it may depend on a value from outside the pod's spec.
    pub mode: Option<Mode>,
    pub blocks_instance_metadata: bool,
}

/// A pod, and which part of aad-pod-identity it runs, if any.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub pod: Pod,
    pub daemon: Option<Daemon>,
}

impl Workload {
    pub fn read(object: Value) -> anyhow::Result<Self> {
        let daemon = items(&object["spec"]["containers"]).find_map(Daemon::recognise);
        let pod: Pod = serde_json::from_value::<Manifest>(object)?.into();
        Ok(Self { daemon: daemon.filter(|_| !pod.finished), pod })
    }

    pub fn runs(&self, program: Program) -> bool {
        self.daemon.is_some_and(|daemon| daemon.program == program)
    }
}

impl Daemon {
    fn recognise(container: &Value) -> Option<Self> {
        let words: Vec<&str> = items(&container["command"])
            .chain(items(&container["args"]))
            .filter_map(Value::as_str)
            .collect();
        let variable = items(&container["env"]).find(|entry| entry["name"] == "FORCENAMESPACED");

        // A mirror may rename the repository, but then the flags still give the program away.
        let image = container["image"].as_str()?;
        let is_theirs = image.contains("aad-pod-identity")
            || variable.is_some()
            || ["--node", "--cloudconfig"].iter().any(|flag| value_of(&words, flag).is_some());
        let repository = image.rsplit('/').next()?.split([':', '@']).next();
        let is = |name| is_theirs && (repository == Some(name) || container["name"] == name);
        let (_, program) = [("nmi", Program::Nmi), ("mic", Program::Mic)]
            .into_iter()
            .find(|(name, _)| is(*name))?;

        let operation = value_of(&words, "--operation-mode").unwrap_or_default();
        let from_elsewhere = variable.is_some_and(|entry| entry["valueFrom"].is_object())
            || items(&container["envFrom"]).next().is_some();
        let mode = if operation.eq_ignore_ascii_case("managed") {
            Some(Mode::Managed)
        } else if is_on(&words, "--forceNamespaced")
            || variable.is_some_and(|entry| entry["value"] == "true")
        {
            Some(Mode::Namespaced)
        } else {
            Some(Mode::Standard).filter(|_| !from_elsewhere)
        };
        let blocks_instance_metadata = is_on(&words, "--block-instance-metadata");
        Some(Self { program, mode, blocks_instance_metadata })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The last value given as `flag=VALUE` or `flag VALUE`.
fn value_of<'a>(words: &[&'a str], flag: &str) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix(flag)? {
        "" => words.get(index + 1).copied(),
        rest => rest.strip_prefix('='),
    })
}

/// A boolean flag, which is bare or has its value after `=`.
fn is_on(words: &[&str], flag: &str) -> bool {
    let last = words.iter().rev().find_map(|word| word.strip_prefix(flag));
    last.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('=').is_some_and(is_true))
}

/// Go's spellings of true.
pub fn is_true(text: &str) -> bool {
    matches!(text, "1" | "t" | "T" | "true" | "True" | "TRUE")
}
