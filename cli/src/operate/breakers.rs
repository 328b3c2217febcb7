//! `muster breakers`: prints the aggregator's figures, for each breaker or for each instance.

use muster_net::{Address, ServerUrl};
use muster_proto::turbine::{
    self as proto, Percentile, View, ViewRequest, turbine_client::TurbineClient,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    failure::{Exit, Failure, Outcome},
    output::{Output, counted, note, or_blank, variant},
    registry::instances_of,
    remote::{MAX_ANSWER, RegistryFlags, Remote, or_variable},
};

const WHAT: &str = "the aggregator";
const GIVEN_BY: &str = "--turbine or MUSTER_TURBINE_URL";
/// The most that the aggregator lists.
const MAX_INSTANCES: u32 = 10_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this service's breakers
    service: Option<String>,
    /// Only the breaker of this name
    breaker: Option<String>,
    /// Only those that are open or half-open somewhere. Exits with 1 if there are any
    #[arg(long)]
    open: bool,
    /// A row for each instance, the worst first, in place of one for each breaker
    #[arg(long)]
    instances: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
    /// The aggregator [default: MUSTER_TURBINE_URL, or the registry's `muster-turbine`]
    #[arg(long, value_name = "URL[,URL]")]
    turbine: Option<String>,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let request = ViewRequest {
            service: self.service.clone().unwrap_or_default(),
            command: self.breaker.clone().unwrap_or_default(),
            instance_limit: if self.instances { MAX_INSTANCES } else { 0 },
            ..Default::default()
        };
        let read = async |link| {
            let mut client = TurbineClient::new(link).max_decoding_message_size(MAX_ANSWER);
            client.get_view(request.clone()).await
        };
        let view = self.aggregator().await?.call(read).await.map_err(|failure| {
            match (failure.exit, self.named_aggregator()) {
                (Exit::Denied, None) => failure.hint(format!(
                    "Sign in with --user NAME. If you did, name the aggregator with {GIVEN_BY}: \
                     one found in the registry gets credentials only if a named user registered it."
                )),
                _ => failure,
            }
        })?;
        let unknown = match (&self.service, &self.breaker) {
            (Some(service), _) if view.services.is_empty() => {
                Some(format!("the service `{service}`"))
            }
            (_, Some(name)) if view.commands.is_empty() => Some(format!("the breaker `{name}`")),
            _ => None,
        };
        if let Some(unknown) = unknown {
            return Err(Exit::NotFound
                .because(format!("{WHAT} does not know {unknown}"))
                .hint("`muster breakers` lists all that it knows."));
        }
        if !view.registry_problem.is_empty() {
            note(format!("The aggregator cannot follow the registry: {}", view.registry_problem));
        }
        let shown =
            if self.instances { self.show_instances(view) } else { self.show_breakers(view) };
        Ok(Exit::found_if(shown? > 0 && self.open))
    }

    fn named_aggregator(&self) -> Option<String> {
        or_variable(&self.turbine, "MUSTER_TURBINE_URL")
    }

    async fn aggregator(&self) -> Result<Remote, Failure> {
        if let Some(urls) = self.named_aggregator() {
            return self.registry.access.open(&urls, WHAT, GIVEN_BY);
        }
        let registry = self.registry.open()?;
        let own = registry.urls().remove(0);
        let listed = instances_of(&registry, "muster-turbine").await?;
        let urls =
            listed.iter().filter(|instance| instance.status == "UP").filter_map(|instance| {
                let plain: Address = instance.address.parse().ok()?;
                let address = Address::new(plain.host(), plain.port(), instance.secure);
                // Send no credentials to an instance that anyone could have registered, or without the TLS that the
                // registry has.
                let trusted = instance.vouched && (instance.secure || !own.address().is_secure());
                Some(ServerUrl::from(address).or_credentials(own.credentials().filter(|_| trusted)))
            });
        registry.with_urls(urls, WHAT, GIVEN_BY).map_err(|_| {
            Exit::Unavailable
                .because("the registry lists no usable `muster-turbine`")
                .hint(format!("Start muster-turbine with --registry, or name it with {GIVEN_BY}."))
        })
    }

    fn show_breakers(&self, view: View) -> Result<usize, Failure> {
        let breakers = view.commands.into_iter().map(|command| Breaker {
            service: command.service,
            cluster: command.cluster,
            name: command.name,
            callee: Some(command.callee).filter(|callee| !callee.is_empty()),
            stale: command.stale,
            figures: command.figures.unwrap_or_default().into(),
        });
        let breakers: Vec<_> = breakers.filter(|breaker| self.wants(&breaker.figures)).collect();
        let rows = breakers.iter().map(|Breaker { service, cluster, name, figures, .. }| {
            let service = match service.eq_ignore_ascii_case(cluster) {
                true => service.clone(),
                false => format!("{service}/{cluster}"),
            };
            let [rate, errors, p50, p99, state] = figures.cells();
            [service, name.clone(), figures.instances.to_string(), rate, errors, p50, p99, state]
        });
        self.output.table(
            &breakers,
            ["SERVICE", "BREAKER", "INSTANCES", "CALLS/S", "ERRORS", "P50", "P99", "STATE"],
            rows,
        )?;
        let troubled = view.services.iter().map(|own| own.problems.max(own.stale + own.silent));
        if let troubled @ 1.. = troubled.sum::<u32>() {
            let troubled = counted(troubled as usize, "instance");
            note(format!("The figures of {troubled} are old or missing; --instances says why."));
        }
        Ok(breakers.len())
    }

    fn show_instances(&self, view: View) -> Result<usize, Failure> {
        let sources = view.instances.into_iter().map(|instance| Source {
            source: variant(instance.state().as_str_name(), "SOURCE_STATE_"),
            service: instance.service,
            id: instance.id,
            problem: instance.problem.map(|problem| problem.message),
            figures: instance.figures.unwrap_or_default().into(),
        });
        let sources: Vec<_> = sources.filter(|source| self.wants(&source.figures)).collect();
        let rows = sources.iter().map(|Source { service, id, source, problem, figures }| {
            let [rate, errors, _, p99, state] = figures.cells();
            let source =
                problem.as_ref().map_or(source.to_string(), |why| format!("{source}: {why}"));
            [service.clone(), id.clone(), rate, errors, p99, state, source]
        });
        self.output.table(
            &sources,
            ["SERVICE", "ID", "CALLS/S", "ERRORS", "P99", "STATE", "SOURCE"],
            rows,
        )?;
        if view.instances_omitted > 0 {
            note(format!("{} more are left out; name a service.", view.instances_omitted));
        }
        Ok(sources.len())
    }

    fn wants(&self, figures: &Figures) -> bool {
        !self.open || figures.open + figures.half_open + figures.forced_open > 0
    }
}

#[derive(Serialize)]
struct Breaker {
    service: String,
    cluster: String,
    name: String,
    callee: Option<String>,
    stale: u32,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Source {
    service: String,
    id: String,
    source: &'static str,
    problem: Option<String>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    instances: u32,
    closed: u32,
    open: u32,
    half_open: u32,
    forced_open: u32,
    forced_closed: u32,
    rate: f64,
    error_percent: f64,
    in_flight: u64,
    counts: Value,
    /// The least and the most that it can be. They are equal unless a Hystrix stream was merged in.
    p50_ms: Option<[f32; 2]>,
    p99_ms: Option<[f32; 2]>,
}

impl From<proto::Figures> for Figures {
    fn from(figures: proto::Figures) -> Self {
        let (states, counts) =
            (figures.states.unwrap_or_default(), figures.counts.unwrap_or_default());
        let latency = figures.latency.unwrap_or_default();
        let bounds = |percentile: Percentile| [percentile.low, percentile.high];
        Self {
            instances: figures.instances,
            closed: states.closed,
            open: states.open,
            half_open: states.half_open,
            forced_open: states.forced_open,
            forced_closed: states.forced_closed,
            rate: figures.rate,
            error_percent: figures.error_percent,
            in_flight: figures.in_flight,
            counts: json!({
                "success": counts.success,
                "failure": counts.failure,
                "timeout": counts.timeout,
                "rejected": counts.rejected,
                "short_circuited": counts.short_circuited,
            }),
            p50_ms: latency.p50.map(bounds),
            p99_ms: latency.p99.map(bounds),
        }
    }
}

impl Figures {
    /// The rate, errors, median, 99th percentile and states.
    fn cells(&self) -> [String; 5] {
        let time = |[low, high]: [f32; 2]| match low == high {
            true => format!("{low:.1}ms"),
            false => format!("{low:.1}-{high:.1}ms"),
        };
        let mut states = vec![
            (self.open, "OPEN"),
            (self.forced_open, "FORCED_OPEN"),
            (self.half_open, "HALF_OPEN"),
            (self.forced_closed, "FORCED_CLOSED"),
            (self.closed, "CLOSED"),
        ];
        states.retain(|(count, _)| *count > 0);
        let states = match states.as_slice() {
            [] if self.instances > 0 => vec!["NO_BREAKER".to_owned()],
            [(_, only)] => vec![only.to_string()],
            mixed => mixed.iter().map(|(count, state)| format!("{count} {state}")).collect(),
        };
        [
            format!("{:.1}", self.rate),
            format!("{:.1}%", self.error_percent),
            or_blank(self.p50_ms.map(time)),
            or_blank(self.p99_ms.map(time)),
            states.join(", "),
        ]
    }
}
