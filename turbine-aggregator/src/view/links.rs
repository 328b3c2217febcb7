//! The parts of a view that sum up commands: the edges between services, and each service's traffic.

use std::collections::BTreeMap;

use muster_proto::{
    ServiceName,
    turbine::{Edge, Traffic, ViewRequest},
};

use super::{Placed, Selection, selects};
use crate::{
    reading::Share,
    snapshot::{Line, Snapshot},
};

impl Selection {
    /// `commands` are those that the request selects.
    pub(super) fn edges<'a>(
        &self,
        snapshot: &Snapshot,
        commands: impl Iterator<Item = Placed<'a>>,
    ) -> Vec<Edge> {
        let ViewRequest { service, cluster, command, with_callers, without_edges, .. } =
            &self.request;
        if *without_edges {
            return Vec::new();
        }
        if cluster.is_empty() && command.is_empty() {
            let links = self.links(snapshot, |caller, callee| {
                selects(service, caller) || (*with_callers && service == callee)
            });
            return links.map(|(caller, callee, line)| edge(caller, callee, line)).collect();
        }
        let mut links = BTreeMap::<_, Vec<_>>::new();
        for (cluster, it) in commands {
            let Some(callee) = self.callee(it) else { continue };
            let share = if command.is_empty() { it.share } else { Share::All };
            links.entry((&*cluster.service, callee)).or_default().push((&it.line, share));
        }
        let edges = links.into_iter().filter_map(|((caller, callee), parts)| {
            Some(edge(caller, callee, &Line::sum(parts.into_iter())?))
        });
        edges.collect()
    }

    pub(super) fn traffic(&self, snapshot: &Snapshot) -> Vec<Traffic> {
        let ViewRequest { service: wanted, with_traffic: true, .. } = &self.request else {
            return Vec::new();
        };
        let mut all = BTreeMap::<_, Traffic>::new();
        let figures =
            |line: &Option<Line>| line.as_ref().filter(|it| self.shows(it)).map(Line::figures);
        for (name, service) in &snapshot.services {
            if selects(wanted, name) && self.may_see(name) {
                let (served, made) = (figures(&service.served), figures(&service.made));
                all.insert(name, Traffic { served, made, ..Traffic::default() });
            }
        }
        let mut inbound = BTreeMap::<_, Vec<_>>::new();
        for (_, callee, line) in self.links(snapshot, |_, callee| selects(wanted, callee)) {
            inbound.entry(callee).or_default().push((line, Share::All));
        }
        for (callee, lines) in inbound {
            all.entry(callee).or_default().called = figures(&Line::sum(lines.into_iter()));
        }
        let known = all.into_iter().filter(|(_, traffic)| *traffic != Traffic::default());
        known.map(|(name, traffic)| Traffic { service: name.to_string(), ..traffic }).collect()
    }

    /// The `wanted` links whose ends the reader may both see, in order of caller and callee.
    fn links<'a>(
        &self,
        snapshot: &'a Snapshot,
        wanted: impl Fn(&str, &str) -> bool,
    ) -> impl Iterator<Item = (&'a ServiceName, &'a ServiceName, &'a Line)> {
        let all = snapshot.services.iter().flat_map(|(caller, service)| {
            service.links.iter().map(move |(callee, line)| (caller, callee, line))
        });
        all.filter(move |(caller, callee, line)| {
            wanted(caller, callee)
                && self.shows(line)
                && self.may_see(caller)
                && self.may_see(callee)
        })
    }
}

fn edge(caller: &str, callee: &str, line: &Line) -> Edge {
    Edge {
        caller: caller.to_owned(),
        callee: callee.to_owned(),
        rate: line.merged.rate,
        error_percent: line.merged.error_percent(),
        breakers: line.merged.states.total(),
        open_breakers: line.merged.open(),
        figures: Some(line.figures()),
    }
}
