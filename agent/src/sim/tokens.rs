//! Mints unsigned JWTs with Entra's claims, and caches them as IMDS does.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lru::LruCache;
use serde_json::{Value, json};

use super::cloud::{Identity, OPERATOR, SYSTEM};
use super::config::Config;

/// Entra dates a token back, for clocks that run behind.
const BACKDATING: i64 = 300;
const CACHE_SIZE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(65_535);

#[derive(Clone)]
pub struct Token {
    pub jwt: String,
    pub not_before: i64,
    pub expires_on: i64,
}

pub struct Issuer {
    tenant: String,
    /// The resource that hosts the user-assigned identities.
    host: String,
    pub lifetime: i64,
    renew_after: i64,
    cache: LruCache<(String, String), Token>,
    issued: VecDeque<String>,
    capacity: usize,
}

impl Issuer {
    pub fn new(config: &Config) -> Self {
        let lifetime = config.token_lifetime.as_secs().cast_signed();
        let group = config.group(&config.resource_group);
        let name = &config.scale_set;
        Self {
            tenant: config.tenant_id.clone(),
            host: format!("{group}/providers/Microsoft.Compute/virtualMachineScaleSets/{name}"),
            lifetime,
            renew_after: config.token_renew_after.as_secs().cast_signed().min(lifetime / 2),
            cache: LruCache::sparse(CACHE_SIZE),
            issued: VecDeque::new(),
            capacity: config.log_capacity,
        }
    }

    /// The cached token while it is young, else a new one.
    pub fn current(&mut self, identity: &Identity, resource: &str, now: i64) -> Token {
        let key = (identity.name.clone(), resource.to_owned());
        if let Some(token) = self.cache.get(&key)
            && now - (token.not_before + BACKDATING) < self.renew_after
        {
            return token.clone();
        }
        let token = self.mint(identity, resource, now, &[]);
        self.cache.put(key, token.clone());
        token
    }

    /// A new token, issued at `now`, that lacks the claims in `without`.
    pub fn mint(&mut self, who: &Identity, resource: &str, now: i64, without: &[&str]) -> Token {
        let (not_before, expires_on) = (now - BACKDATING, now + self.lifetime);
        let issuer = format!("https://sts.windows.net/{}/", self.tenant);
        let mut claims = json!({
            "aud": resource, "iss": issuer, "iat": not_before, "nbf": not_before, "exp": expires_on,
            "aio": noise(24), "appid": who.client_id, "appidacr": "2", "idp": issuer,
            "idtyp": "app", "oid": who.object_id, "rh": noise(24), "sub": who.object_id,
            "tid": self.tenant, "uti": noise(16), "ver": "1.0", "xms_tcdt": 1_500_000_000,
        });
        // Entra spells this segment differently from ARM.
        let respell = |id: &str| json!(id.replacen("/resourceGroups/", "/resourcegroups/", 1));
        if who.name == OPERATOR {
            claims["idtyp"] = json!("user");
            claims["upn"] = json!("operator@example.com");
        } else {
            claims["xms_mirid"] = respell(&who.resource_id);
            if who.name != SYSTEM {
                claims["xms_az_rid"] = respell(&self.host);
            }
        }
        if let Some(claims) = claims.as_object_mut() {
            claims.retain(|name, _| !without.contains(&name.as_str()));
        }
        let header = json!({"typ": "JWT", "alg": "RS256", "x5t": "simulated", "kid": "simulated"});
        let [header, claims] = [header, claims].map(|it| URL_SAFE_NO_PAD.encode(it.to_string()));
        let jwt = self.remember(format!("{header}.{claims}.{}", noise(256)));
        Token { jwt, not_before, expires_on }
    }

    /// A token that is not a JWT.
    pub fn opaque(&mut self, now: i64) -> Token {
        let jwt = self.remember(noise(96));
        Token { jwt, not_before: now - BACKDATING, expires_on: now + self.lifetime }
    }

    pub fn issued(&self) -> Vec<String> {
        self.issued.iter().cloned().collect()
    }

    fn remember(&mut self, token: String) -> String {
        self.issued.push_back(token.clone());
        if self.issued.len() > self.capacity {
            self.issued.pop_front();
        }
        token
    }
}

pub fn claims(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

fn noise(length: usize) -> String {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    URL_SAFE_NO_PAD.encode(bytes)
}
