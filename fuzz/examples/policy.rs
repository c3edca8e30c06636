//! Whatever is read as a policy means the same when it is written out and read again.
#![no_main]

use imds_broker_proto::policy::{read_file, read_object};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let reading = read_file(bytes);
    for (_, policy) in reading.policies {
        assert_eq!(read_object(policy.manifest()), Ok(policy));
    }
    assert!(reading.findings.iter().all(|finding| !finding.message.contains(char::is_control)));
});
