//! Tells what looks like a secret, so that it is not shown to people unasked.
//!
//! A value is masked whole or not at all, since there are too many formats to know where a password in one ends.

use serde_json::Value;

/// What is shown in place of a secret.
pub const MASK: &str = "******";

/// These suggest a secret wherever they stand, even inside a word.
const FRAGMENTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "pwd",
    "secret",
    "token",
    "credential",
    "authorization",
    "bearer",
    "signature",
    "jaas",
    "webhook",
    "hooks.slack",
    "{noop}",
];
/// These suggest one at the end of a word, as in `apikey` or `storepass`.
const ENDINGS: &[&str] = &["key", "keys", "pass"];
/// These suggest one as words of their own.
const WORDS: &[&str] = &["pw", "psw", "psk", "sig", "cred", "creds", "hmac"];
/// These do too, but in a value only before `=` or a quote, since `lb://auth` is no secret.
const NAMES: &[&str] = &["auth", "cookie", "dsn", "jwt", "pepper", "pin", "private", "salt"];
/// The length from which a run of letters and digits may be a generated key.
const GENERATED: usize = 20;
/// How much of the end of a field's path is looked at, so that the work stays in proportion to an event's size.
const MAX_PATH_BYTES: usize = 256;

/// Whether any word of the key or the value, or the value's shape, suggests a secret. It errs on the safe side.
pub fn is_secret(key: &str, value: &str) -> bool {
    if matches!(value, "true" | "false") {
        return false;
    }
    // In a list of names and values, the name is in another key.
    let is_named_elsewhere = key.contains(']') && key.ends_with(".value");
    is_named_elsewhere
        || has_secret_word(key, |_| true)
        || has_secret_word(value, |rest| rest.trim_start().starts_with(['=', '"', '\'']))
        || has_secret_shape(value)
}

/// `is_name` is given the text after a word, and says whether that word names a value.
fn has_secret_word(text: &str, is_name: impl Fn(&str) -> bool) -> bool {
    let lower = text.to_ascii_lowercase();
    FRAGMENTS.iter().any(|fragment| lower.contains(fragment))
        || words(text).any(|(start, end)| {
            let word = &lower[start..end];
            ENDINGS.iter().any(|ending| word.ends_with(ending))
                || WORDS.contains(&word)
                || (NAMES.contains(&word) && is_name(&lower[end..]))
        })
}

/// The start and end of each run of letters, with `camelCase` taken apart.
fn words(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let same_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    let mut end = 0;
    text.as_bytes().chunk_by(same_word).filter_map(move |run| {
        end += run.len();
        run[0].is_ascii_alphabetic().then_some((end - run.len(), end))
    })
}

fn has_secret_shape(value: &str) -> bool {
    // A login before a host: `user:password@host`, Oracle's `user/password@host`, or `https://token@host`.
    let has_login = value.rsplit_once('@').is_some_and(|(before, _)| before.contains([':', '/']));
    has_login
        || value.contains("Basic ")
        || value.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_generated)
}

/// Commit ids have one case, and the names of classes have at most one number.
fn looks_generated(run: &str) -> bool {
    let numbers = || run.split(char::is_alphabetic).filter(|digits| !digits.is_empty()).count();
    run.len() >= GENERATED
        && run.contains(char::is_uppercase)
        && run.contains(char::is_lowercase)
        && numbers() >= 2
}

/// Masks the secrets in a CloudEvent, and says whether it had any. The attributes that route it stay as they are.
pub fn mask_event(event: &mut Value) -> bool {
    let routes = |name: &str| matches!(name, "id" | "type") || name.starts_with("muster");
    let fields = event.as_object_mut().into_iter().flatten().filter(|(name, _)| !routes(name));
    fields.map(|(name, value)| mask_json(name, value)).sum::<usize>() > 0
}

/// Returns how many values it masked. `key` is the value's place in the document, written as in a property file.
fn mask_json(key: &str, value: &mut Value) -> usize {
    let secret = match value {
        Value::Object(fields) => {
            return fields.iter_mut().map(|(name, it)| mask_json(&nested(key, name), it)).sum();
        }
        Value::Array(items) => {
            let key = format!("{key}[]");
            return items.iter_mut().map(|item| mask_json(&key, item)).sum();
        }
        Value::String(text) => is_secret(key, text),
        Value::Number(_) => is_secret(key, ""),
        Value::Bool(_) | Value::Null => false,
    };
    if secret {
        *value = MASK.into();
    }
    secret.into()
}

fn nested(key: &str, name: &str) -> String {
    let mut path = format!("{key}.{name}");
    path.split_off(path.floor_char_boundary(path.len().saturating_sub(MAX_PATH_BYTES)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_word_of_a_key_can_mark_a_secret() {
        for key in [
            "spring.datasource.password",
            "mail.pass",
            "mail.password-prod",
            "jwt.secret-base64",
            "api.tokens",
            "stripe.API_KEY",
            "api-keys[0]",
            "aws.accessKeyId",
            "aws.credentials.id",
            "ssl.storepass",
            "redis.auth",
            "DB_PW",
            "pagerduty.routing-key",
            "env[0].value",
        ] {
            assert!(is_secret(key, "x"), "{key}");
        }
    }

    #[test]
    fn any_word_of_a_value_or_its_shape_can_mark_a_secret() {
        for value in [
            "jdbc:oracle:thin:scott/x@db",
            "scott/x@db",
            "app:x@tcp(db)/shop",
            "Server=db;Password='ab&x';",
            "AddRequestHeader=Authorization, Bearer x",
            "Basic eDp4",
            "${DB_PASSWORD:x}",
            "https://files/a?sv=1&sig=x",
            "https://files/a?auth=x",
            "run --password x",
            r#"{"type": "service_account", "private_key": "x"}"#,
            "-----BEGIN RSA PRIVATE KEY-----\nx",
            "http://a:p@w@one/e,http://two/e",
            "https://x@host/repo",
            "host=db password = 'p w' port=1",
            "Endpoint=sb://bus/;SharedAccessKey=x",
            "live_Ab1cdEfgh2IjklMnop3Qrst",
            "grüße pw: x",
        ] {
            assert!(is_secret("setting", value), "{value}");
        }
    }

    #[test]
    fn ordinary_values_are_shown() {
        for (key, value) in [
            ("contact", "shop@example.com"),
            ("db.url", "jdbc:postgresql://db:5432/shop?ssl=true"),
            ("git.uri", "git@example.com:shop/config.git"),
            ("git.commit", "0f3c9a1b7d2e4f6a8c0b1d3e5f7a9c2b4d6e8f01"),
            ("keycloak.realm", "shop"),
            ("author", "passenger"),
            ("route.uri", "lb://auth"),
            ("mail.smtp.auth", "true"),
            ("factory", "org.shop.Resilience4JCircuitBreakerFactory"),
            ("größe", "groß"),
        ] {
            assert!(!is_secret(key, value), "{key}: {value}");
        }
    }

    #[test]
    fn an_events_secrets_are_masked_at_any_depth_and_its_type_is_kept() {
        let event = |hidden: Value| {
            json!({
                "type": "shop.token.issued",
                "data": { "password": hidden, "apiKeys": [hidden], "credentials": { "id": hidden }, "n": 1 },
            })
        };
        for secret in [json!("hush"), json!(1234)] {
            let mut shown = event(secret);
            assert!(mask_event(&mut shown));
            assert_eq!(shown, event(json!(MASK)));
        }
        assert!(!mask_event(&mut json!({ "type": "shop.token.issued", "data": { "n": 1 } })));
    }
}
