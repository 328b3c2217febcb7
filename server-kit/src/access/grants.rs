//! Grants: what a user may do, as name patterns for each kind of action.

use std::fmt;

use muster_proto::{ServiceName, access as proto};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wildmatch::WildMatch;

/// One kind of thing that a user may be allowed to do to a service or application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// Register, renew and cancel its instances.
    Register,
    /// List and watch its instances.
    Discover,
    /// Read its configuration, secrets included.
    ReadConfig,
    /// Send it events.
    Publish,
    /// Change its instances' status, weight and metadata, and see how it is doing.
    Operate,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Register => "register",
            Self::Discover => "discover",
            Self::ReadConfig => "read_config",
            Self::Publish => "publish",
            Self::Operate => "operate",
        })
    }
}

/// What a user may do: for each [`Grant`], name patterns in which `*` is any text and `?` any character.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    register: Patterns,
    discover: Patterns,
    /// Case counts here, since `Shop.yml` and `shop.yml` are different files.
    #[serde(deserialize_with = "Patterns::case_sensitive")]
    read_config: Patterns,
    publish: Patterns,
    operate: Patterns,
    /// Act as a node of the registry's cluster, which can change any registration.
    pub(super) peer: bool,
}

impl Grants {
    pub(crate) fn everything() -> Self {
        Self {
            register: Patterns::parse("*, muster-*"),
            discover: Patterns::parse("*"),
            read_config: Patterns::parse("*"),
            publish: Patterns::parse("*"),
            operate: Patterns::parse("*"),
            peer: true,
        }
    }

    pub(super) fn extend(&mut self, more: &Self) {
        let Self { register, discover, read_config, publish, operate, peer } = more.clone();
        self.register.0.extend(register.0);
        self.discover.0.extend(discover.0);
        self.read_config.0.extend(read_config.0);
        self.publish.0.extend(publish.0);
        self.operate.0.extend(operate.0);
        self.peer |= peer;
    }

    pub(super) fn cover(&self, grant: Grant, name: &str) -> bool {
        let reserved = grant == Grant::Register && is_reserved(name);
        if !reserved && self.cover_all(grant) {
            return true;
        }
        let mut patterns = self.patterns(grant).iter();
        if grant == Grant::ReadConfig {
            return patterns.any(|pattern| pattern.matches(name));
        }
        let name = ServiceName::new(name);
        patterns.any(|it| it.matches(&name) && (!reserved || is_reserved(&it.pattern())))
    }

    pub(super) fn cover_all(&self, grant: Grant) -> bool {
        self.patterns(grant).iter().any(|pattern| pattern.pattern_chars() == ['*'])
    }

    pub(super) fn cover_any(&self, grant: Grant) -> bool {
        !self.patterns(grant).is_empty()
    }

    fn patterns(&self, grant: Grant) -> &[WildMatch] {
        match grant {
            Grant::Register => &self.register.0,
            Grant::Discover => &self.discover.0,
            Grant::ReadConfig => &self.read_config.0,
            Grant::Publish => &self.publish.0,
            Grant::Operate => &self.operate.0,
        }
    }
}

impl From<&Grants> for proto::Grants {
    fn from(grants: &Grants) -> Self {
        let list = |grant| grants.patterns(grant).iter().map(WildMatch::pattern).collect();
        Self {
            register: list(Grant::Register),
            discover: list(Grant::Discover),
            read_config: list(Grant::ReadConfig),
            publish: list(Grant::Publish),
            operate: list(Grant::Operate),
            peer: grants.peer,
        }
    }
}

impl From<proto::Grants> for Grants {
    fn from(sent: proto::Grants) -> Self {
        let parse = |list: Vec<String>| Patterns::parse(&list.join(","));
        Self {
            register: parse(sent.register),
            discover: parse(sent.discover),
            read_config: parse(sent.read_config),
            publish: parse(sent.publish),
            operate: parse(sent.operate),
            peer: sent.peer,
        }
    }
}

/// Applications send their credentials to servers named `muster-*`, so a plain wildcard must not cover those names.
fn is_reserved(name: &str) -> bool {
    name.get(.."muster-".len()).is_some_and(|start| start.eq_ignore_ascii_case("muster-"))
}

#[derive(Clone, Debug, Default)]
struct Patterns(Vec<WildMatch>);

impl Patterns {
    fn parse(text: &str) -> Self {
        let patterns = text.split(',').map(str::trim).filter(|pattern| !pattern.is_empty());
        Self(patterns.map(WildMatch::new).collect())
    }

    fn case_sensitive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::text(deserializer).map(|text| Self::parse(&text))
    }

    fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "expected a name pattern such as \"shop-*\", or a list of them"
        )]
        enum Written {
            Text(String),
            List(Vec<String>),
        }
        Ok(match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::List(list) => list.join(","),
        })
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::text(deserializer).map(|text| Self::parse(&ServiceName::new(&text)))
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(WildMatch::pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pattern_that_says_so_registers_one_of_musters_own_names() {
        let grants = |register: &str| {
            serde_json::from_value::<Grants>(serde_json::json!({ "register": register })).unwrap()
        };
        assert!(
            !grants("*").cover(Grant::Register, "Muster-Turbine")
                && !grants("m*").cover(Grant::Register, "muster-config")
        );
        assert!(
            grants("*").cover(Grant::Register, "mustard")
                && grants("muster-t*").cover(Grant::Register, "MUSTER-turbine")
        );
        assert!(Grants::everything().cover(Grant::Register, "muster-turbine"));
    }

    #[test]
    fn patterns_match_whole_names_and_only_their_own_grant() {
        let grants: Grants = serde_json::from_str(
            r#"{"register": "Shop-*, mail", "read_config": ["shop"], "discover": "*"}"#,
        )
        .unwrap();
        assert!(grants.cover(Grant::Register, "SHOP-eu") && grants.cover(Grant::Register, "mail"));
        assert!(!grants.cover(Grant::Register, "mailer") && !grants.cover(Grant::Operate, "mail"));
        assert!(
            grants.cover(Grant::ReadConfig, "shop") && !grants.cover(Grant::ReadConfig, "Shop")
        );
        assert!(
            grants.cover_all(Grant::Discover) && !grants.cover_all(Grant::Register) && !grants.peer
        );
    }
}
