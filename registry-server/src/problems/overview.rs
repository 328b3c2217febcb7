//! The list of problems and of gone services, as one reader may see it.

use std::{cmp::Reverse, collections::BTreeSet};

use muster_proto::journal::{GoneService, Overview, Problem};
use muster_server_kit::{Caller, Grant};

use super::{Problems, services::is_gone};
use crate::{
    journal::{may_see_other_end, shown_to},
    model::wire::{read_time, write_time},
};

const ENDED_SHOWN_FOR: u64 = 60 * 60 * 1000;
const MAX_ENDED: usize = 100;

impl Problems {
    pub(super) fn overview(&self, caller: &Caller) -> Overview {
        let since = self.records.now().saturating_sub(ENDED_SHOWN_FOR);
        let shown = self.tracked.select(|_, record| {
            let is_recent = |it: &&Problem| it.ended_at.is_none_or(|end| read_time(end) > since);
            problem_shown_to(caller, record.problem.as_ref().filter(is_recent)?)
        });
        let (mut open, mut ended): (Vec<_>, Vec<_>) =
            shown.into_iter().partition(|it| it.ended_at.is_none());
        open.sort_by_key(|it| (Reverse(it.severity), it.started_at.map(read_time)));
        ended.sort_by_key(|it| Reverse(it.ended_at.map(read_time)));
        ended.truncate(MAX_ENDED);

        let mut gone = self.gone();
        gone.retain(|service| caller.may(Grant::Discover, &service.name));
        let reporters =
            self.raised.select(|_, set| Some(set.server.clone()).filter(|it| !it.is_empty()));
        Overview {
            open,
            ended,
            gone,
            reporters: BTreeSet::from_iter(reporters).into_iter().collect(),
        }
    }

    /// The services that are expected and have no instance.
    pub(super) fn gone(&self) -> Vec<GoneService> {
        let mut gone = self.expected.select(|name, record| {
            let (since, lapsed) = (write_time(record.gone_at), record.lapsed);
            is_gone(record).then(|| GoneService { name: name.to_owned(), since, lapsed })
        });
        // The view learns of a return before the records do.
        self.registry.with(|state| gone.retain(|service| state.service(&service.name).is_none()));
        gone
    }
}

fn problem_shown_to(caller: &Caller, problem: &Problem) -> Option<Problem> {
    let may_see = |service: &str| match service {
        "" => caller.may_all(Grant::Discover),
        service => caller.may(Grant::Discover, service),
    };
    let is_shown = may_see(&problem.service) && may_see_other_end(caller, &problem.attributes);
    let mut problem = is_shown.then(|| problem.clone())?;
    problem.related_services.retain(|service| may_see(service));
    problem.changes = problem.changes.into_iter().filter_map(|it| shown_to(caller, it)).collect();
    Some(problem)
}
