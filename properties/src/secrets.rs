//! Masks what looks like a secret, for showing values to people.

use std::borrow::Cow;

/// What is shown in place of a secret.
pub const MASK: &str = "******";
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

/// Masks all of a value whose key names a secret, and otherwise the passwords in its URLs and connection strings. The
/// result is borrowed only if nothing was masked.
pub fn mask_secrets<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    if names_a_secret(key) {
        return MASK.to_owned().into();
    }
    if !value.contains(['@', '=']) {
        return value.into();
    }
    let urls: String = value.split_inclusive("://").enumerate().map(mask_user_info).collect();
    let masked: String = urls.split_inclusive(['?', '&', ';']).map(mask_parameter).collect();
    if masked == value { value.into() } else { masked.into() }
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

/// Where spaces part the parameters, as in libpq's strings, nothing says where a password ends, so all the rest goes.
fn mask_parameter(piece: &str) -> String {
    let mut shown = 0;
    for part in piece.split_inclusive('=') {
        shown += part.len();
        let name = part.strip_suffix('=').and_then(|before| before.split_whitespace().next_back());
        if name.is_some_and(names_a_secret) {
            let separator = &piece[piece.trim_end_matches(['?', '&', ';']).len()..];
            return [&piece[..shown], MASK, separator].concat();
        }
    }
    piece.to_owned()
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
            ("dsn", "host=db password = 'p w' port=1", "host=db password =******"),
            ("java-opts", "-Dx=1 -Ddb.password=pw", "-Dx=1 -Ddb.password=******"),
            ("token.lifetime", "10m", "10m"),
            ("contact", "shop@example.com", "shop@example.com"),
            ("page", "https://example.com/@shop?a=b", "https://example.com/@shop?a=b"),
        ] {
            let masked = mask_secrets(key, value);
            assert_eq!(masked, shown, "{key}");
            assert_eq!(matches!(masked, Cow::Borrowed(_)), value == shown, "{key}");
        }
    }
}
