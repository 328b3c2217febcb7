//! Masks what looks like a secret. The configuration server masks only the values that were encrypted.

const MASK: &str = "******";
const SECRET_ENDINGS: [&str; 8] =
    ["password", "passwd", "pwd", "passphrase", "secret", "token", "key", "authorization"];
const SECRET_PARTS: [&str; 4] = ["credential", "secrets", "passwords", "jaas"];

fn names_a_secret(key: &str) -> bool {
    let letters = key.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    // A list of them, as in `api-keys[0]`.
    let singular = letters.strip_suffix('s').filter(|_| key.ends_with(']')).unwrap_or(&letters);
    SECRET_ENDINGS.iter().any(|ending| singular.ends_with(ending))
        || SECRET_PARTS.iter().any(|part| letters.contains(part))
}

/// Masks all of a value whose key names a secret, and otherwise the passwords in its URLs and connection strings.
pub(crate) fn mask(key: &str, value: &mut String) {
    if names_a_secret(key) {
        *value = MASK.to_owned();
    } else if value.contains(['@', '=']) {
        let urls: String = value.split_inclusive("://").enumerate().map(mask_user_info).collect();
        *value = urls.split_inclusive(['?', '&', ';']).map(mask_parameter).collect();
    }
}

/// Masks throughout a JSON document.
pub(crate) fn mask_json(key: &str, value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| mask_json(key, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_json(key, item)),
        Value::String(text) => mask(key, text),
        _ => {}
    }
}

/// Every piece but the first follows a `://`.
fn mask_user_info((index, piece): (usize, &str)) -> String {
    match piece.rsplit_once('@').filter(|_| index > 0) {
        Some((user_info, rest)) => match user_info.split_once(':') {
            Some((user, _)) => format!("{user}:{MASK}@{rest}"),
            None if user_info.contains('/') => piece.to_owned(),
            // A token in place of a user, as git hosts take it.
            None => format!("{MASK}@{rest}"),
        },
        None => piece.to_owned(),
    }
}

fn mask_parameter(piece: &str) -> String {
    match piece.split_once('=') {
        Some((name, value)) if names_a_secret(name) => {
            format!("{name}={MASK}{}", &value[value.trim_end_matches(['?', '&', ';']).len()..])
        }
        _ => piece.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_secrets_and_nothing_else() {
        for (key, value, shown) in [
            ("spring.datasource.password", "pw", "******"),
            ("stripe.API_KEY", "sk", "******"),
            ("api-keys[0]", "sk", "******"),
            ("aws.credentials.id", "id", "******"),
            (
                "zone",
                "http://a:pw@one/e,http://a:p@w@two/e",
                "http://a:******@one/e,http://a:******@two/e",
            ),
            ("uri", "https://ghp_1@host/repo", "https://******@host/repo"),
            (
                "url",
                "jdbc:pg://db/x?user=a&password=pw&ssl=1",
                "jdbc:pg://db/x?user=a&password=******&ssl=1",
            ),
            ("token.lifetime", "10m", "10m"),
            ("contact", "shop@example.com", "shop@example.com"),
            ("page", "https://example.com/@shop?a=b", "https://example.com/@shop?a=b"),
        ] {
            let mut value = value.to_owned();
            mask(key, &mut value);
            assert_eq!(value, shown, "{key}");
        }
    }
}
