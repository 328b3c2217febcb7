//! The `MUSTER_*` variables that hold a client's credentials and TLS files.

use std::{env, path::Path};

use crate::{ClientTls, Credentials};

/// Gives a variable's value, if it has one.
pub type Lookup<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// Some variables cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{variables}: {reason}")]
#[non_exhaustive]
pub struct InvalidVariables {
    /// Their names.
    pub variables: &'static str,
    /// What is wrong with them.
    pub reason: String,
}

/// A variable of this process, unless it is empty. A value that is not Unicode is kept, to fail where it is used:
/// ignoring it would mean a default that nobody chose.
pub fn variable_value(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

impl Credentials {
    /// `MUSTER_TOKEN`, or else `MUSTER_USER` with `MUSTER_PASSWORD`.
    pub fn from_env() -> Result<Option<Self>, InvalidVariables> {
        Self::from_variables(&variable_value)
    }

    /// Like [`from_env`](Self::from_env), with the variables from `lookup`.
    pub fn from_variables(lookup: Lookup<'_>) -> Result<Option<Self>, InvalidVariables> {
        match ["MUSTER_TOKEN", "MUSTER_USER", "MUSTER_PASSWORD"].map(lookup) {
            [Some(token), ..] => Self::bearer(&token)
                .map(Some)
                .map_err(|_| invalid("MUSTER_TOKEN", "it holds a control character")),
            [None, Some(user), Some(password)] => Ok(Some(Self::basic(&user, &password))),
            [None, None, None] => Ok(None),
            [None, ..] => Err(invalid("MUSTER_USER and MUSTER_PASSWORD", HALF_GIVEN)),
        }
    }
}

impl ClientTls {
    /// Trusts `MUSTER_CLIENT_TLS_CA`, and presents `MUSTER_CLIENT_TLS_CERT` with `MUSTER_CLIENT_TLS_KEY`, as far as they
    /// are set. The SDK's `Muster` does this by itself; call it for a client or a lock backend that is built alone.
    pub fn from_env() -> Result<Self, InvalidVariables> {
        Self::from_variables(&variable_value)
    }

    /// Like [`from_env`](Self::from_env), with the variables from `lookup`.
    pub fn from_variables(lookup: Lookup<'_>) -> Result<Self, InvalidVariables> {
        let [ca, chain, key] =
            ["MUSTER_CLIENT_TLS_CA", "MUSTER_CLIENT_TLS_CERT", "MUSTER_CLIENT_TLS_KEY"].map(lookup);
        if chain.is_some() != key.is_some() {
            return Err(invalid("MUSTER_CLIENT_TLS_CERT and MUSTER_CLIENT_TLS_KEY", HALF_GIVEN));
        }
        let [ca, chain, key] = [&ca, &chain, &key].map(|file| file.as_deref().map(Path::new));
        Self::new(ca, chain.zip(key)).map_err(|error| invalid("MUSTER_CLIENT_TLS_*", error))
    }
}

const HALF_GIVEN: &str = "set both or neither";

fn invalid(variables: &'static str, reason: impl ToString) -> InvalidVariables {
    InvalidVariables { variables, reason: reason.to_string() }
}
