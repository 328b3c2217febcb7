//! `muster.gateway.filters`: the filters that stand in for one that was a Java class.

use indexmap::IndexMap;
use muster_properties::Reader;

use super::definition::Definition;

const KEY: &str = "muster.gateway.filters";

/// By the name that routes use for the Java filter.
pub(super) struct StandIns(IndexMap<String, Vec<Definition>>);

impl StandIns {
    pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Self> {
        Ok(Self(reader.get_keeping_unknown(KEY)?.unwrap_or_default()))
    }

    /// What is built in a filter's place: its stand-ins, which do not get its arguments, or else the filter itself.
    pub(super) fn of<'a>(&'a self, filter: &'a Definition) -> &'a [Definition] {
        // A variable cannot keep a name's letter case.
        let found = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(&filter.name));
        found.map_or(std::slice::from_ref(filter), |(_, stand_ins)| stand_ins)
    }

    /// A warning for each name that none of `filters` has. Its author may believe that it applies to every route.
    pub(super) fn unused<'a>(
        &self,
        filters: impl Iterator<Item = &'a Definition> + Clone,
    ) -> impl Iterator<Item = String> {
        let is_used =
            move |name: &str| filters.clone().any(|it| it.name.eq_ignore_ascii_case(name));
        self.0.keys().filter(move |name| !is_used(name)).map(|name| {
            format!("no route has the filter `{name}` of `{KEY}`; for a global filter, name it in default-filters")
        })
    }

    /// What to do about a filter that the gateway does not have. Its last lines are YAML.
    pub(super) fn advice(name: &str) -> String {
        format!(
            "If it is a Java class, list the filters that do its work, or leave the list empty to drop it:\n\
             {KEY}.{name}: []"
        )
    }
}
