//! Saved audit logs.

use std::io::{self, BufRead};

use imds_broker_proto::audit::{Record, SCHEMA};
use serde_json::Value;

use super::Traffic;

const DAMAGED_LINES_SHOWN: usize = 20;

/// Adds a log's records to `traffic`, and a warning for each damaged line.
pub fn read_log(name: &str, log: impl BufRead, traffic: &mut Traffic) -> io::Result<()> {
    let mut damaged = 0;
    for (index, line) in log.split(b'\n').enumerate() {
        match record(&String::from_utf8_lossy(&line?)) {
            Ok(record) => record.into_iter().for_each(|record| traffic.add(record)),
            Err(cause) => {
                damaged += 1;
                if damaged <= DAMAGED_LINES_SHOWN {
                    traffic
                        .warnings
                        .push(format!("{name}:{}: skipped a damaged line: {cause}", index + 1));
                }
            }
        }
    }
    if damaged > DAMAGED_LINES_SHOWN {
        traffic.warnings.push(format!("{name}: skipped {damaged} damaged lines in all"));
    }
    Ok(())
}

/// `kubectl logs` mixes the broker's ordinary log in with the records, and can put a prefix on each line.
fn record(line: &str) -> Result<Option<Record>, String> {
    let (prefix, json) = line.split_at(line.find('{').unwrap_or(line.len()));
    // An ordinary line quotes pods' own text, which must not be taken for a record.
    let is_level = |word| ["ERROR", "WARN", "INFO", "DEBUG", "TRACE"].contains(&word);
    if prefix.split_whitespace().any(is_level)
        || line.trim_start_matches('\u{feff}').trim().is_empty()
    {
        return Ok(None);
    }
    let value: Value =
        serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
    match value["schema"].as_str() {
        Some(SCHEMA) => serde_json::from_value(value)
            .map(Some)
            .map_err(|error| error.to_string().escape_debug().to_string()),
        None if value["level"].is_string() => Ok(None),
        _ => Err(format!("its schema is not {SCHEMA}")),
    }
}
