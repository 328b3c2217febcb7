//! A server's own cookies: those that came with one request, and the changes that its response must carry.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, header::COOKIE};

use crate::error::Error;

/// Browsers keep 4,096 bytes of a cookie, its name and attributes included.
const PIECE_BYTES: usize = 3900;
/// Together they stay under half of what a request's head may have.
const MAX_PIECES: usize = 8;
/// Browsers take a cookie with this prefix only from the host itself, over HTTPS. So nobody else can plant a session.
const HOST_ONLY: &str = "__Host-";

/// The cookies of one request whose names begin with a server's prefix.
#[expect(missing_debug_implementations, reason = "its cookies are secret")]
pub struct CookieJar {
    prefix: String,
    is_secure: bool,
    /// By the rest of their names.
    received: Vec<(String, String)>,
    changes: Vec<HeaderValue>,
}

impl CookieJar {
    /// Takes the cookies whose names begin with `prefix` out of a request, so that they are not passed on. `is_secure`
    /// says that the browser uses HTTPS.
    pub fn take(headers: &mut HeaderMap, prefix: &str, is_secure: bool) -> Self {
        let lines = headers.get_all(COOKIE).into_iter();
        let cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let (own, others): (Vec<_>, Vec<_>) = cookies.map(<[u8]>::trim_ascii).partition(|cookie| {
            cookie
                .strip_prefix(HOST_ONLY.as_bytes())
                .unwrap_or(cookie)
                .starts_with(prefix.as_bytes())
        });
        let prefix = [if is_secure { HOST_ONLY } else { "" }, prefix].concat();
        let received = own.iter().filter_map(|cookie| {
            let (name, value) =
                str::from_utf8(cookie).ok()?.strip_prefix(&prefix)?.split_once('=')?;
            Some((name.to_owned(), value.to_owned()))
        });
        let received = received.collect();
        if !own.is_empty() {
            match HeaderValue::try_from(others.join(&b"; "[..])) {
                Ok(rest) if !rest.is_empty() => headers.insert(COOKIE, rest),
                _ => headers.remove(COOKIE),
            };
        }
        Self { prefix, is_secure, received, changes: Vec::new() }
    }

    /// The values of the response's `Set-Cookie` headers.
    pub fn into_changes(self) -> Vec<HeaderValue> {
        self.changes
    }

    /// Of two cookies with one name, one was planted from another host or for another path, so neither counts.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let mut found = self.received.iter().filter(|(own, _)| own == name);
        found.next().filter(|_| found.next().is_none()).map(|(_, value)| value.as_str())
    }

    /// Without a `lifetime`, it lasts until the browser is closed.
    pub(super) fn set(&mut self, name: &str, value: &str, lifetime: Option<Duration>) {
        let secure = if self.is_secure { "; Secure" } else { "" };
        let age = lifetime.map(|it| format!("; Max-Age={}", it.as_secs())).unwrap_or_default();
        let line =
            format!("{}{name}={value}; Path=/; HttpOnly; SameSite=Lax{secure}{age}", self.prefix);
        let mut line = HeaderValue::try_from(line).expect("names and sealed values are plain text");
        line.set_sensitive(true);
        self.changes.push(line);
    }

    pub(super) fn remove(&mut self, name: &str) {
        if self.received.iter().any(|(own, _)| own == name) {
            self.set(name, "", Some(Duration::ZERO));
        }
    }

    /// A value that [`set_split`](Self::set_split) has written.
    pub(super) fn get_split(&self, name: &str) -> Option<String> {
        let (count, first) = self.get(name)?.split_once('~')?;
        let rest = (1..count.parse().ok()?).map(|place| self.get(&piece(name, place)));
        [Some(first)].into_iter().chain(rest).collect()
    }

    /// Writes a value of ASCII text as several cookies. The first has their number, so one that is left over does no harm.
    pub(super) fn set_split(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let count = value.len().div_ceil(PIECE_BYTES);
        if count > MAX_PIECES {
            return Err(Error::Invalid("the tokens and claims take more than 30 KB of cookies"));
        }
        for (place, text) in value.as_bytes().chunks(PIECE_BYTES).enumerate() {
            let start = if place == 0 { format!("{count}~") } else { String::new() };
            self.set(&piece(name, place), &(start + &String::from_utf8_lossy(text)), None);
        }
        self.remove_split(name, count);
        Ok(())
    }

    /// Removes all but the first `kept` pieces.
    pub(super) fn remove_split(&mut self, name: &str, kept: usize) {
        (kept..MAX_PIECES).for_each(|place| self.remove(&piece(name, place)));
    }
}

fn piece(name: &str, place: usize) -> String {
    if place == 0 { name.to_owned() } else { format!("{name}-{place}") }
}
