//! Whatever is taken for a token is replayed as the same JSON, apart from `expires_in`.
#![no_main]

use imds_broker_proto::token::Token;
use serde_json::{Map, Value};

const NOW: i64 = 1000;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(token) = Token::parse(body, NOW) else { return };
    let given: Map<String, Value> = serde_json::from_slice(body).unwrap();
    let replayed: Map<String, Value> = serde_json::from_slice(&token.reply(NOW)).unwrap();
    assert!(token.life(NOW) > 0 && given.keys().eq(replayed.keys()));
    for (key, value) in
        given.iter().filter(|(key, value)| *key != "expires_in" && value.is_string())
    {
        assert_eq!(replayed[key], *value);
    }
});
