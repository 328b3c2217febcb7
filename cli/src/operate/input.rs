//! Secrets and data, from the terminal or standard input, so that they need not be on the command line.

use std::io::{self, IsTerminal, Read};

use super::failure::{Exit, Failure};

/// More than any server takes.
const MAX_BYTES: usize = 1 << 20;

/// Asks twice at a terminal, since typing is hidden. Otherwise it reads standard input, without its final line ending.
pub(super) fn new_secret(what: &str) -> Result<String, Failure> {
    let secret = if io::stdin().is_terminal() {
        let secret = rpassword::prompt_password(format!("Type the {what}: "))?;
        if secret != rpassword::prompt_password("Type it again: ")? {
            return Err(Exit::Usage.because("the two differ"));
        }
        secret
    } else {
        let text = standard_input()?;
        text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).to_owned()
    };
    if secret.is_empty() {
        return Err(Exit::Usage.because(format!("the {what} is empty")));
    }
    Ok(secret)
}

/// The value of the variable called `name`, or else what the user types.
pub(super) fn password(user: &str, name: &str) -> Result<String, Failure> {
    let typed = || rpassword::prompt_password(format!("Password for {user}: "));
    variable(name).map_or_else(typed, Ok).map_err(|error| {
        Exit::Usage
            .because(format!("cannot ask for a password: {error}"))
            .hint(format!("Without a terminal, set {name}."))
    })
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn standard_input() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(Exit::Usage.because("standard input is larger than 1 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Exit::Usage.because("standard input is not UTF-8 text")),
    }
}
