//! Whether everyone sees the fleet as it is.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use muster_harness::{Server, http, text_of};
use muster_net::{Dialer, Link};
use muster_proto::{
    config::{GetRequest, Selector, config_client::ConfigClient},
    registry::{GetServiceRequest, ListServicesRequest, registry_client::RegistryClient},
    turbine::{View, ViewRequest, turbine_client::TurbineClient},
};

use crate::{
    app::{Report, followed_services},
    author::History,
    eureka::{self, Legacy},
    fleet::Fleet,
    listing::Listing,
    member::{Kind, Member},
};

/// What the run knows to be so, while nothing is being changed.
pub(crate) struct Truth<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) legacy: &'a Legacy,
    pub(crate) history: &'a History,
    /// The last event from before the faults ended.
    pub(crate) tick: u64,
}

impl Truth<'_> {
    /// Checks every view once, and returns the list of instances that all agree on.
    pub(crate) async fn ensure_seen_by_all(&self) -> Result<Listing> {
        let first = Kind::Registry.elder();
        let listing =
            self.list_of_the_running(first).await.with_context(|| format!("at {first}"))?;
        for member in Member::all_of(&Kind::CORE).chain(self.fleet.current(Kind::Starter)) {
            let server = self.fleet.get(member);
            let seen = match member.kind {
                Kind::Registry => registry(server, &listing).await,
                Kind::Config => self.config(server).await,
                Kind::Aggregator => self.aggregator(server, &listing).await,
                Kind::Dashboard => dashboard(server, &listing).await,
                Kind::Gateway => self.gateway(member).await,
                Kind::Starter => self.starter(server, &listing).await,
                _ => self.application(server, &listing).await,
            };
            seen.with_context(|| format!("at {member}"))?;
        }
        self.legacy.copy.lock().ensure_equals(&listing).context("at the Eureka client")?;
        Ok(listing)
    }

    async fn list_of_the_running(&self, node: Member) -> Result<Listing> {
        let listing = list_over_grpc(self.fleet.get(node)).await?;
        let guests = [Kind::Shop, Kind::Starter].into_iter().filter(|kind| self.fleet.has(*kind));
        for kind in Kind::CORE.into_iter().filter(|kind| *kind != Kind::Registry).chain(guests) {
            let (service, ids) = (kind.service(), Vec::from_iter(listing.ids(kind.service())));
            let is_up = |id: &&String| {
                listing.get(service, id).is_some_and(|it| it["status"] == "STATUS_UP")
            };
            ensure!(
                ids.len() == kind.count() && ids.iter().all(is_up),
                "not all of {service} are up: {ids:?}"
            );
        }
        let listed: BTreeSet<_> = listing.ids(eureka::SERVICE).cloned().collect();
        let running = self.legacy.running.lock().clone();
        let wrong = Vec::from_iter(listed.symmetric_difference(&running));
        ensure!(
            wrong.is_empty(),
            "{wrong:?} are listed but gone, or running but not listed; listed are {listed:?}"
        );
        Ok(listing)
    }

    async fn config(&self, server: &Server) -> Result<()> {
        let History { last_good_commit, head_is_bad, .. } = self.history;
        let application = Kind::Backend.service();
        let selector = Some(Selector { application: application.into(), ..Selector::default() });
        let over_grpc =
            ConfigClient::new(link(server)?).get(GetRequest { selector }).await?.into_inner();
        let over_http = server.get_json(&format!("/{application}/default")).await?;
        for version in [Some(over_grpc.version.as_str()), over_http["version"].as_str()] {
            ensure!(
                version == Some(last_good_commit),
                "it serves {version:?}, not {last_good_commit}"
            );
        }
        ensure!(
            over_grpc.faults.is_empty() != *head_is_bad,
            "it reports the faults {:?}",
            over_grpc.faults
        );
        Ok(())
    }

    async fn gateway(&self, member: Member) -> Result<()> {
        text_of(http().get(self.fleet.entrances[&member].url() + "/hello")).await.map(drop)
    }

    async fn starter(&self, server: &Server, listing: &Listing) -> Result<()> {
        let (settings, wanted) =
            (server.get_json("/settings").await?, self.history.last_good_revision);
        ensure!(
            settings["greeting"] == format!("hello-{wanted}"),
            "it has {settings}, not revision {wanted}"
        );
        let is_up = |id: &String| {
            listing.get(eureka::SERVICE, id).is_some_and(|it| it["status"] == "STATUS_UP")
        };
        let up = eureka::ids().enumerate().filter(|(_, id)| is_up(id));
        let wanted = BTreeSet::from_iter(up.map(|(number, _)| eureka::port(number)));
        let ports = server.get_json(&format!("/instances/{}", eureka::SERVICE)).await?;
        let ports: BTreeSet<u16> = serde_json::from_value(ports)?;
        ensure!(ports == wanted, "it sees instances at {ports:?}, not {wanted:?}");
        Ok(())
    }

    async fn aggregator(&self, server: &Server, listing: &Listing) -> Result<()> {
        let view =
            TurbineClient::new(link(server)?).get_view(ViewRequest::default()).await?.into_inner();
        for kind in
            [Kind::Starter, Kind::XdsClient].into_iter().filter(|kind| self.fleet.has(*kind))
        {
            let mut edges = view.edges.iter().filter(|it| it.callee == Kind::Backend.service());
            let caller = kind.service();
            ensure!(
                edges.any(|it| it.caller == caller && it.rate > 0.0),
                "it sees no calls by {caller}"
            );
        }
        figures(&view, listing)
    }

    async fn application(&self, server: &Server, listing: &Listing) -> Result<()> {
        let Report { rosters, revision, heard, .. } = report_of(server).await?;
        followed_services().into_iter().try_for_each(|it| rosters.ensure_agrees_on(it, listing))?;
        let wanted = self.history.last_good_revision;
        ensure!(revision == wanted, "its configuration is at revision {revision}, not {wanted}");
        ensure!(heard.last > self.tick, "it has heard no event since number {}", heard.last);
        ensure!(
            heard.lost_untold.is_none(),
            "it lost event {:?}, and was told of no gap",
            heard.lost_untold
        );
        Ok(())
    }
}

pub(crate) async fn report_of(application: &Server) -> Result<Report> {
    Ok(serde_json::from_value(application.get_json("/report").await?)?)
}

pub(crate) fn link(server: &Server) -> Result<Link> {
    Ok(Link::new(server.url().parse()?, Dialer::default()))
}

async fn list_over_grpc(node: &Server) -> Result<Listing> {
    let (mut client, mut listing) = (RegistryClient::new(link(node)?), Listing::default());
    for summary in client.list_services(ListServicesRequest {}).await?.into_inner().services {
        let request = GetServiceRequest { service: summary.name, polling: false };
        for listed in client.get_service(request).await?.into_inner().listings {
            let instance = listed.instance.context("a listing has no instance")?;
            ensure!(!listed.suspect, "{} is suspect", instance.id);
            listing.insert_grpc(&instance);
        }
    }
    Ok(listing)
}

async fn registry(node: &Server, listing: &Listing) -> Result<()> {
    list_over_grpc(node).await?.ensure_equals(listing).context("over gRPC")?;
    let mut over_eureka = Listing::default();
    over_eureka.apply_eureka(&node.get_json("/eureka/apps").await?)?;
    over_eureka.ensure_equals(listing).context("over the Eureka API")?;
    ensure!(node.metric("muster_registry_storage_failing").await? == 0, "it cannot write");
    Ok(())
}

fn figures(view: &View, listing: &Listing) -> Result<()> {
    ensure!(view.registry_problem.is_empty(), "{}", view.registry_problem);
    let summary = |service| {
        view.services
            .iter()
            .find(|it| it.service == service)
            .with_context(|| format!("it has no {service}"))
    };
    let legacy = summary(eureka::SERVICE)?;
    ensure!(
        legacy.no_metrics as usize == listing.ids(eureka::SERVICE).count(),
        "it has {legacy:?}"
    );
    let callers = summary(Kind::Caller.service())?;
    ensure!(
        callers.live as usize == Kind::Caller.count() && callers.stale + callers.silent == 0,
        "it has {callers:?}"
    );
    let calls = view
        .edges
        .iter()
        .find(|it| it.caller == callers.service && it.callee == Kind::Backend.service());
    // A caller has one breaker for HTTP and one for its gRPC method, or on the last release's SDK one for both.
    let breakers = Kind::Caller.count()..=2 * Kind::Caller.count();
    ensure!(
        calls.is_some_and(|it| it.rate > 0.0 && breakers.contains(&(it.breakers as usize))),
        "it has the calls to the backends as {calls:?}"
    );
    Ok(())
}

/// Each instance's own page would open feeds that linger, and that would count in the samples of usage.
async fn dashboard(server: &Server, listing: &Listing) -> Result<()> {
    let page = server.get_text(&format!("/fleet?service={}", eureka::SERVICE)).await?;
    for id in eureka::ids() {
        let heading = format!(">{id}</a></th>");
        let row = page.split("</tr>").find(|row| row.contains(&heading));
        let is_current = match (row, listing.get(eureka::SERVICE, &id)) {
            (Some(row), Some(fields)) => row.contains(&format!(">{}</td>", fields["weight"])),
            (row, fields) => row.is_none() && fields.is_none(),
        };
        ensure!(is_current, "its row for {id} is out of date");
    }
    Ok(())
}
