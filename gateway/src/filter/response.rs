//! The filters that change a response.

use axum::response::Response;
use http::{HeaderName, StatusCode};
use hyper::ext::ReasonPhrase;
use indexmap::IndexSet;
use serde::Deserialize;

use super::HeaderEdit;
use crate::{proxy::Refusal, table::Variable};

pub(crate) enum ResponseEdit {
    Header(HeaderEdit),
    Dedupe(Vec<HeaderName>, Keep),
    Status(StatusCode),
}

/// Which of a header's lines stay.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) enum Keep {
    #[default]
    #[serde(rename = "RETAIN_FIRST")]
    First,
    #[serde(rename = "RETAIN_LAST")]
    Last,
    #[serde(rename = "RETAIN_UNIQUE")]
    Unique,
}

impl ResponseEdit {
    pub(super) fn apply(
        &self,
        response: &mut Response,
        variables: &[Variable],
    ) -> Result<(), Refusal> {
        match self {
            Self::Header(edit) => edit.apply(response.headers_mut(), variables)?,
            Self::Status(status) => {
                *response.status_mut() = *status;
                response.extensions_mut().remove::<ReasonPhrase>();
            }
            Self::Dedupe(names, keep) => {
                let headers = response.headers_mut();
                for name in names {
                    let lines = headers.get_all(name).into_iter().cloned();
                    let kept: IndexSet<_> = match keep {
                        Keep::First => lines.take(1).collect(),
                        Keep::Last => lines.rev().take(1).collect(),
                        Keep::Unique => lines.collect(),
                    };
                    headers.remove(name);
                    kept.into_iter().for_each(|line| _ = headers.append(name, line));
                }
            }
        }
        Ok(())
    }
}
