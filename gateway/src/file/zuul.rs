//! Reads Zuul's keys, with Ribbon's and Hystrix's, into the same routes and filters as Spring Cloud Gateway's.

use std::time::Duration;

use anyhow::{bail, ensure};
use http::{HeaderName, Method, header};
use indexmap::{IndexMap, IndexSet};
use muster_net::Address;
use muster_properties::{Reader, Setting, canonical_key};
use muster_proto::ServiceName;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    Filters, Reading,
    definition::{Flat, RawArguments, Written},
    policies::Commands,
    uri::{self, Uri},
    values::{Limit, Parsed},
};
use crate::{
    client::{Backend, ClientPlan, Retry, Transport},
    exchange::Forwarding,
    filter::{
        breaker::TimeLimit,
        edits::{self, HeaderEdit},
    },
    path,
    pattern::Pattern,
    predicate::{Condition, ServiceNames},
    table::Route,
    target::{Target, Upstream},
    template::Template,
};

/// An application switches one of these filters off only to route with a class of its own.
const ROUTING_FILTERS: [&str; 5] = [
    "predecorationfilter",
    "ribbonroutingfilter",
    "sendforwardfilter",
    "sendresponsefilter",
    "simplehostroutingfilter",
];

type Names = Vec<Parsed<HeaderName>>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Zuul {
    routes: IndexMap<String, Written<Flat>>,
    prefix: String,
    strip_prefix: Option<bool>,
    sensitive_headers: Option<Names>,
    ignored_headers: Names,
    ignored_services: Vec<String>,
    ignored_patterns: Vec<String>,
    add_host_header: bool,
    add_proxy_headers: Option<bool>,
    retryable: bool,
    host: HostKeys,
    #[serde(skip)]
    ribbon: Ribbon,
    #[serde(skip)]
    commands: Commands,
    /// The services that have keys of their own under Ribbon or Hystrix.
    #[serde(skip)]
    tuned: IndexSet<String>,
}

#[derive(Default, Deserialize)]
struct HostKeys {
    connect_timeout_millis: Option<Limit>,
    socket_timeout_millis: Option<Limit>,
}

#[derive(Default, Deserialize)]
struct Ribbon {
    connect_timeout: Option<Limit>,
    read_timeout: Option<Limit>,
    max_auto_retries: Option<u8>,
    max_auto_retries_next_server: Option<u8>,
    ok_to_retry_on_all_operations: Option<bool>,
    list_of_servers: Option<Vec<Address>>,
}

#[derive(Default, Deserialize)]
struct RouteKeys {
    id: Option<String>,
    path: Option<String>,
    service_id: Option<String>,
    url: Option<String>,
    strip_prefix: Option<bool>,
    sensitive_headers: Option<Names>,
    custom_sensitive_headers: Option<bool>,
    retryable: Option<bool>,
}

/// `zuul.NAME.TYPE.disable` kept a Java filter from running, and none runs here.
fn ignore_filter_switch(setting: &Setting, reading: &mut Reading<'_, '_>) -> anyhow::Result<()> {
    let key = canonical_key(&setting.key);
    let [_, name, "pre" | "route" | "post" | "error", "disable"] =
        key.split('.').collect::<Vec<_>>()[..]
    else {
        return Ok(());
    };
    let is_stock_routing = ROUTING_FILTERS.contains(&name);
    let is_off = reading.reader.get(&setting.key)? == Some(true);
    ensure!(
        !(is_off && is_stock_routing),
        "`{}` is true, so Java code did that part of the routing. If the stock routing will do, remove the key",
        setting.key
    );
    ensure!(
        is_off || is_stock_routing,
        "`{}` switches on a Java filter, which does not run here and might have guarded something. Put access \
             rules in its place if it did, and remove the key",
        setting.key
    );
    reading.table.ignored.push(setting.clone());
    Ok(())
}

impl Zuul {
    /// `None` if there is no key under `zuul`.
    pub(super) fn read(reading: &mut Reading<'_, '_>) -> anyhow::Result<Option<Self>> {
        let Some(mut zuul) = reading.reader.get::<Self>("zuul")? else { return Ok(None) };
        zuul.ribbon = reading.reader.bind("ribbon")?;
        zuul.commands = Commands::read(reading.reader)?;
        let unread = reading.reader.unread();
        let with_ribbon = unread.iter().filter_map(|it| Some(it.key.split_once(".ribbon.")?.0));
        let names = with_ribbon.chain(zuul.commands.names());
        let is_service = |name: &&str| *name != "zuul" && uri::service(name).is_ok();
        zuul.tuned = names.filter(is_service).map(str::to_owned).collect();
        for setting in unread.iter().filter(|it| it.is_under("zuul")) {
            ignore_filter_switch(setting, reading)?;
        }
        zuul.prefix =
            zuul.prefix.split('/').filter(|it| !it.is_empty()).flat_map(|it| ["/", it]).collect();
        let table = &mut reading.table;
        table.hidden = zuul
            .ignored_patterns
            .iter()
            .map(|text| Pattern::path(text))
            .collect::<Result<_, _>>()?;
        table.forwarding.omitted.push(header::FORWARDED);
        if zuul.add_proxy_headers == Some(false) {
            table.forwarding.omitted.extend(Forwarding::X_FORWARDED.map(|(_, header)| header));
        }
        Ok(Some(zuul))
    }

    /// In the file's order, but `/**` goes last.
    pub(super) fn routes(&self, reading: &mut Reading<'_, '_>) -> Vec<Route> {
        let read = |(key, written): (&String, _)| {
            let route = self.route(key, written, reading);
            reading.note_in(key, route)
        };
        self.routes.iter().filter_map(read).collect()
    }

    fn route(
        &self,
        key: &str,
        written: &Written<Flat>,
        reading: &mut Reading<'_, '_>,
    ) -> anyhow::Result<Route> {
        let keys: RouteKeys = match written {
            Written::Short(path) => RouteKeys { path: Some(path.clone()), ..RouteKeys::default() },
            Written::Long(named) => {
                let is_ribbons = |(key, _): &(String, _)| canonical_key(key).starts_with("ribbon.");
                let (ribbon, named): (Flat, Flat) = named.clone().into_iter().partition(is_ribbons);
                if !ribbon.is_empty() {
                    reading.table.warnings.push(format!(
                        "route `{key}`: `ribbon` under a route is ignored, as in Zuul; it works as SERVICE.ribbon, \
                         outside `zuul`"
                    ));
                }
                RawArguments { positional: Vec::new(), named }.bind(&[], &mut Vec::new())?
            }
        };
        let own_path = keys
            .path
            .as_deref()
            .map_or(format!("/{key}/**"), |it| format!("/{}", it.trim_start_matches('/')));
        let fixed = own_path.find('*').and_then(|star| own_path[..star].strip_suffix('/'));
        let fixed = fixed.filter(|_| keys.strip_prefix != Some(false)).unwrap_or_default();
        let mut filters = self.filters(fixed.matches('/').count(), &keys);

        let service = keys.service_id.as_deref().unwrap_or(key);
        // Zuul takes either key for a URL if it looks like one.
        let location = keys.url.as_deref().unwrap_or(service);
        let mut prefix_with = |written: &str| {
            let prefix = path::encode_written(written.trim_end_matches('/'));
            filters.push(Box::new(edits::prefix(Template::literal(&prefix))));
        };
        let target = match location.contains(':').then(|| uri::read(location)).transpose()? {
            None => {
                let own: Ribbon = reading.reader.bind(&format!("{location}.ribbon"))?;
                let backend =
                    match own.list_of_servers.clone().filter(|servers| !servers.is_empty()) {
                        Some(servers) => Backend::Addresses(servers),
                        None => uri::service(location)?,
                    };
                self.limit_time(location, &mut filters);
                self.balanced(backend, &own, keys.retryable)?
            }
            Some(Uri::Remote(backend, path)) => {
                prefix_with(&path);
                let HostKeys { connect_timeout_millis: connect, socket_timeout_millis: socket } =
                    self.host;
                let transport = Transport {
                    connect: connect
                        .map_or(Ok(Some(Duration::from_secs(2))), Limit::for_connecting)?,
                    response: socket.map_or(Some(Duration::from_secs(10)), |Limit(limit)| limit),
                    ..Transport::default()
                };
                Target::Upstream(Upstream::new(ClientPlan { backend, transport, retry: None }))
            }
            Some(Uri::Forward(path)) => {
                prefix_with(&path);
                Target::Forward(None)
            }
            Some(_) => bail!("a url must begin with http://, https:// or forward:"),
        };
        let conditions = vec![Condition::path(&format!("{}{own_path}", self.prefix))?];
        let mut route = Route::new(keys.id.as_deref().unwrap_or(key), conditions, filters, target);
        route.order = i32::from(own_path == "/**");
        Ok(route)
    }

    /// The default routes: one for each service that has keys of its own, and then one for all the others.
    pub(super) fn service_routes(&self, reader: &Reader<'_>) -> anyhow::Result<Vec<Route>> {
        if self.ignored_services.iter().any(|glob| glob == "*") {
            return Ok(Vec::new());
        }
        let names = self.tuned.iter().map(|name| Some(name.as_str())).chain([None]);
        names.map(|name| self.service_route(name, reader)).collect()
    }

    fn service_route(&self, name: Option<&str>, reader: &Reader<'_>) -> anyhow::Result<Route> {
        let under = |segment: &str| Condition::path(&format!("{}/{segment}/**", self.prefix));
        let (mut conditions, mut own) = (Vec::new(), Ribbon::default());
        if let Some(name) = name {
            conditions.push(under(&ServiceName::new(name))?);
            own = reader.bind(&format!("{name}.ribbon"))?;
        }
        let ignored = self
            .ignored_services
            .iter()
            .map(|glob| WildMatch::new(&ServiceName::new(glob)))
            .collect();
        conditions.push(under("{service}")?);
        conditions.push(Condition::Service(ServiceNames { upper_case: false, ignored }));
        let mut filters = self.filters(1, &RouteKeys::default());
        self.limit_time(name.unwrap_or("default"), &mut filters);
        Ok(Route::new(
            "services",
            conditions,
            filters,
            self.balanced(Backend::Captured, &own, None)?,
        ))
    }

    /// `stripped` is how many segments of the route's own path are not sent on.
    fn filters(&self, stripped: usize, keys: &RouteKeys) -> Filters {
        let shared = self.prefix.matches('/').count();
        let kept = if self.strip_prefix == Some(false) { shared } else { 0 };
        let mut filters: Filters = vec![Box::new(edits::strip(kept..shared + stripped))];
        if self.add_host_header {
            filters.push(Box::new(edits::set_host(None)));
        }

        let names =
            |names: &Names| names.iter().map(|Parsed(name)| name.clone()).collect::<Vec<_>>();
        let own = keys.sensitive_headers.as_ref().map(names);
        let own = own.or((keys.custom_sensitive_headers == Some(true)).then(Vec::new));
        let sensitive = own.or(self.sensitive_headers.as_ref().map(names)).unwrap_or(vec![
            header::COOKIE,
            header::SET_COOKIE,
            header::AUTHORIZATION,
        ]);
        for name in sensitive.into_iter().chain(names(&self.ignored_headers)) {
            filters.push(Box::new(HeaderEdit::Remove(name.clone()).of_request()));
            filters.push(Box::new(HeaderEdit::Remove(name).of_response()));
        }
        filters
    }

    fn limit_time(&self, command: &str, filters: &mut Filters) {
        if let Some(limit) = self.commands.time_limit(command) {
            filters.push(Box::new(TimeLimit(limit)));
        }
    }

    fn balanced(
        &self,
        backend: Backend,
        own: &Ribbon,
        retryable: Option<bool>,
    ) -> anyhow::Result<Target> {
        let all = &self.ribbon;
        let transport = Transport {
            connect: own
                .connect_timeout
                .or(all.connect_timeout)
                .map(Limit::for_connecting)
                .transpose()?
                .flatten(),
            response: own.read_timeout.or(all.read_timeout).and_then(|Limit(limit)| limit),
            ..Transport::default()
        };
        let retry = retryable.unwrap_or(self.retryable).then(|| {
            let same = own.max_auto_retries.or(all.max_auto_retries).unwrap_or(0);
            let next =
                own.max_auto_retries_next_server.or(all.max_auto_retries_next_server).unwrap_or(1);
            let mut methods = vec![Method::GET];
            if own.ok_to_retry_on_all_operations.or(all.ok_to_retry_on_all_operations) == Some(true)
            {
                methods.extend([
                    Method::HEAD,
                    Method::POST,
                    Method::PUT,
                    Method::PATCH,
                    Method::DELETE,
                ]);
            }
            let retries = u16::from(same) * u16::from(next) + u16::from(same) + u16::from(next);
            Retry { retries, methods, ..Retry::default() }
        });
        Ok(Target::Upstream(Upstream::new(ClientPlan { backend, transport, retry })))
    }
}
