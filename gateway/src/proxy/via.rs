//! The `Via` header, which tells a backend that a proxy passed the request on, and a gateway that it is in a loop.

use http::{HeaderMap, HeaderValue, Request, StatusCode, Version, header::VIA};

use super::Refusal;

/// How many gateways a request may pass. One gateway may rightly be passed twice, so they are counted and not named.
const MAX_GATEWAYS: usize = 10;

/// What is noted when a request arrives, before a filter can change it.
#[derive(Clone, Copy)]
pub(crate) struct Via {
    version: Version,
    gateways_passed: usize,
}

impl Via {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        Self { version: request.version(), gateways_passed: gateways_in(request.headers()) }
    }

    pub(super) fn refuse_loop(self) -> Result<(), Refusal> {
        match self.gateways_passed < MAX_GATEWAYS {
            true => Ok(()),
            false => Err(Refusal::Status(StatusCode::LOOP_DETECTED)),
        }
    }

    /// Adds this gateway, and any earlier ones that a filter has removed.
    pub(crate) fn write(self, headers: &mut HeaderMap) {
        let entry = match self.version {
            Version::HTTP_2 => const { HeaderValue::from_static("2 muster") },
            Version::HTTP_10 => const { HeaderValue::from_static("1.0 muster") },
            _ => const { HeaderValue::from_static("1.1 muster") },
        };
        let removed = match self.gateways_passed {
            0 => 0,
            passed => passed.saturating_sub(gateways_in(headers)),
        };
        // With room for the forwarding headers, so that the map grows only once.
        headers.reserve(9);
        for _ in 0..=removed {
            headers.append(VIA, entry.clone());
        }
    }
}

fn gateways_in(headers: &HeaderMap) -> usize {
    let entries = headers.get_all(VIA).into_iter();
    let entries = entries.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    entries.filter(|entry| entry.trim_ascii_end().ends_with(b" muster")).count()
}
