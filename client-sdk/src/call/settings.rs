//! Values as configuration writes them. They are checked while they are bound, so that an error names its key and line.

use http::{HeaderName, header::InvalidHeaderName};
use serde::Deserialize;
use tonic::Code;

/// `RESOURCE_EXHAUSTED`, `resource-exhausted` and the like.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct CodeSetting(pub(super) Code);

impl TryFrom<String> for CodeSetting {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let name = name.replace(['_', '-'], "");
        let code = (0..=16)
            .map(Code::from_i32)
            .find(|code| format!("{code:?}").eq_ignore_ascii_case(&name));
        code.map(Self).ok_or("expected a gRPC code, such as UNAVAILABLE")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct HeaderSetting(pub(super) HeaderName);

impl TryFrom<String> for HeaderSetting {
    type Error = InvalidHeaderName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse().map(Self)
    }
}
