//! Eureka's paths. Clients spell them in too many ways for a router's patterns.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

use crate::eureka::lists::{List, Vip};
use crate::eureka::refusal::Refusal;
use crate::model::{InstanceKey, ServiceName, parse_service};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    List(List),
    Application(ServiceName),
    Register(ServiceName),
    Instance(InstanceKey, Operation),
    InstanceById(String),
    Batch,
    Status,
    Overrides,
    AutoScalingGroup,
}

/// What a request does to one instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Get,
    Heartbeat,
    Cancel,
    SetStatus,
    ClearStatus,
    EditMetadata,
}

impl Route {
    /// Reads a path that starts with `/eureka`, with or without a version, and with any number of slashes.
    pub(super) fn parse(method: &Method, path: &str) -> Result<Self, Refusal> {
        let (_eureka, path) = split(path);
        let (resource, path) = match split(path) {
            ("v1" | "v2", path) => split(path),
            unversioned => unversioned,
        };
        let (name, rest) = split(path);
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let vip = |secure| {
            Ok::<_, Refusal>(Self::List(List::Vip(Vip { name: decode(name)?.into(), secure })))
        };

        let (expected, route) = match (resource, name, rest) {
            ("apps", "", _) => ("GET", Self::List(List::Full)),
            ("apps", app, "") if method == "POST" => {
                ("POST", Self::Register(parse_service(&decode(app)?)?))
            }
            ("apps", "delta", "") => ("GET", Self::List(List::Delta)),
            ("apps", app, "") => ("GET", Self::Application(parse_service(&decode(app)?)?)),
            ("apps", app, rest) => {
                // Most clients do not encode ids, so an id is whatever is left, slashes included.
                let (id, operation) = match (method, rest.rsplit_once('/')) {
                    ("PUT", Some((id, "status"))) => (id, Operation::SetStatus),
                    ("DELETE", Some((id, "status"))) => (id, Operation::ClearStatus),
                    ("PUT", Some((id, "metadata"))) => (id, Operation::EditMetadata),
                    ("PUT", _) => (rest, Operation::Heartbeat),
                    ("DELETE", _) => (rest, Operation::Cancel),
                    ("GET", _) => (rest, Operation::Get),
                    _ => return Err(Refusal::WrongMethod),
                };
                let key = InstanceKey::new(&decode(app)?, &decode(id.trim_end_matches('/'))?)?;
                (method, Self::Instance(key, operation))
            }
            ("status", "", _) => ("GET", Self::Status),
            (_, "", _) => return Err(Refusal::NotFound),
            ("instances", ..) => ("GET", Self::InstanceById(decode(path)?.into())),
            ("vips", _, "") => ("GET", vip(false)?),
            ("svips", _, "") => ("GET", vip(true)?),
            ("peerreplication", "batch", "") => ("POST", Self::Batch),
            ("serverinfo", "statusoverrides", "") => ("GET", Self::Overrides),
            ("asg", _, "status") => ("PUT", Self::AutoScalingGroup),
            _ => return Err(Refusal::NotFound),
        };
        if method == expected { Ok(route) } else { Err(Refusal::WrongMethod) }
    }
}

/// Splits off the first segment. Neither part starts or ends with a slash.
fn split(path: &str) -> (&str, &str) {
    let path = path.trim_matches('/');
    path.split_once('/').map_or((path, ""), |(first, rest)| (first, rest.trim_start_matches('/')))
}

fn decode(segment: &str) -> Result<Cow<'_, str>, Refusal> {
    percent_decode_str(segment)
        .decode_utf8()
        .map_err(|_| Refusal::Invalid("the path is not UTF-8".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(method: &str, path: &str) -> Result<Route, u16> {
        Route::parse(&method.parse().unwrap(), path).map_err(|refusal| refusal.status().as_u16())
    }

    fn instance(id: &str, operation: Operation) -> Result<Route, u16> {
        Ok(Route::Instance(InstanceKey::new("cart", id).unwrap(), operation))
    }

    #[test]
    fn prefixes_and_slashes_make_no_difference() {
        for path in [
            "/eureka/apps",
            "/eureka/apps/",
            "/eureka/v2/apps/",
            "/eureka//apps",
            "/eureka/v2//apps//",
        ] {
            assert_eq!(parse("GET", path), Ok(Route::List(List::Full)), "{path}");
        }
    }

    #[test]
    fn an_id_is_decoded_once_and_may_hold_anything() {
        for (spelt, id) in [
            ("h:cart:80", "h:cart:80"),
            ("h%3Acart%3A80/", "h:cart:80"),
            ("a+b%2520", "a+b%20"),
            ("a/b//c", "a/b//c"),
            ("a%2Fstatus", "a/status"),
            ("status", "status"),
        ] {
            assert_eq!(
                parse("PUT", &format!("/eureka/apps/Cart/{spelt}")),
                instance(id, Operation::Heartbeat)
            );
        }
        assert_eq!(
            parse("DELETE", "/eureka/apps/CART/a/b//status/"),
            instance("a/b", Operation::ClearStatus)
        );
    }

    #[test]
    fn refuses_what_is_not_a_route() {
        assert_eq!(parse("GET", "/eureka/"), Err(404));
        assert_eq!(parse("GET", "/eureka/vips"), Err(404));
        assert_eq!(parse("DELETE", "/eureka/apps/cart"), Err(405));
        assert_eq!(parse("POST", "/eureka/apps/cart/id"), Err(405));
        assert_eq!(parse("GET", "/eureka/apps/%ff"), Err(400));
        assert_eq!(parse("PUT", "/eureka/apps/cart/a%0Ab"), Err(400));
    }
}
