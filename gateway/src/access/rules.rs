//! The rules of `muster.gateway.access`, and finding the one that decides a request.

use http::Method;
use muster_oauth::Principal;

use crate::{exchange::Exchange, path, pattern::Pattern, refusal::Refusal, regex::Budget};

pub(crate) struct Rules {
    /// In the order in which they are tried.
    pub(crate) list: Vec<Rule>,
    /// The segments that every path begins with. As in Spring, the rules match what follows them.
    pub(crate) base: Vec<String>,
}

pub(crate) struct Rule {
    pub(crate) paths: Vec<Pattern>,
    /// `None` stands for every method.
    pub(crate) methods: Option<Vec<Method>>,
    pub(crate) allow: Allow,
}

pub(crate) enum Allow {
    Anyone,
    Authenticated,
    /// Those who have one of these authorities.
    AnyOf(Vec<String>),
    Nobody,
}

impl Allow {
    pub(super) fn admits(&self, principal: Option<&Principal>) -> bool {
        match (self, principal) {
            (Self::Anyone, _) | (Self::Authenticated, Some(_)) => true,
            (Self::AnyOf(wanted), Some(principal)) => {
                wanted.iter().any(|authority| principal.has_authority(authority))
            }
            _ => false,
        }
    }
}

impl Rules {
    /// Whom the first matching rule allows. A path that a backend could read as one under another rule is refused.
    pub(super) fn find(&self, exchange: &Exchange) -> Result<&Allow, Refusal> {
        let budget = Budget::default();
        let place = self.place(&exchange.method, exchange.path(), &budget)?;
        for reading in path::other_readings(exchange.path())? {
            if self.place(&exchange.method, &reading, &budget)? != place {
                return Err(Refusal::BAD_REQUEST);
            }
        }
        Ok(place.map_or(&Allow::Nobody, |place| &self.list[place].allow))
    }

    fn place(
        &self,
        method: &Method,
        path: &str,
        budget: &Budget,
    ) -> Result<Option<usize>, Refusal> {
        let segments = path::segments(path);
        let path = match segments.split_at_checked(self.base.len()) {
            Some((base, rest)) if base == self.base => rest,
            _ => return Err(Refusal::NoRoute),
        };
        let place = self.list.iter().position(|rule| {
            rule.methods.as_ref().is_none_or(|methods| methods.contains(method))
                && rule.paths.iter().any(|it| it.matches_path(path, true, &mut Vec::new(), budget))
        });
        // A rule whose expression gave up must not be passed over.
        budget.check().map(|()| place)
    }
}
