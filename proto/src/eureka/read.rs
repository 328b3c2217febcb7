//! Reads an instance in any client's dialect. What is unambiguous is accepted; otherwise the error names the field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use super::tree::{self, Fields, MAX_DEPTH, Node};
use super::{Action, DataCenter, Details, Format, InstanceInfo, Port, Status, Times, xml};

/// Why a body is not an instance.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("cannot parse the request body: {0}")]
    Syntax(String),
    #[error("the body is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// Worded as Eureka words it.
    #[error("Missing {0}")]
    Missing(&'static str),
    #[error("{field} {problem}")]
    Invalid { field: String, problem: &'static str },
}

type Result<T> = std::result::Result<T, ReadError>;

impl<'a> InstanceInfo<'a> {
    /// Reads an instance, with or without its `instance` wrapper.
    pub fn read(text: &'a str, format: Format) -> Result<Self> {
        let root = match format {
            Format::Json => tree::from_json(text)?,
            Format::Xml => xml::parse(text)?,
        };
        let mut root = Object::new("the body", root)?;
        let instance = root.object("instance")?;
        read_instance(instance.unwrap_or(root), format)
    }

    /// Reads the JSON of an instance in a server's list, with its action and the time since which it is up.
    pub fn read_listed(json: &'a str) -> Result<Self> {
        let mut instance = Object::new("instance", tree::from_json(json)?)?;
        let named = |name: &str| {
            let all = [Action::Added, Action::Modified, Action::Deleted];
            let known = all.into_iter().find(|action| action.name() == name);
            known.ok_or("must be ADDED, MODIFIED or DELETED")
        };
        let action = instance.parsed("actionType", named)?.unwrap_or_default();
        let mut up_since = None;
        if let Some(mut lease) = instance.object("leaseInfo")? {
            up_since = lease.number("serviceUpTimestamp")?;
            instance.fields.push(("leaseInfo".into(), Node::Object(lease.fields)));
        }
        let times = Times { up_since: up_since.unwrap_or_default(), ..Times::default() };
        Ok(Self { action, times, ..read_instance(instance, Format::Json)? })
    }
}

fn read_instance(mut instance: Object<'_>, format: Format) -> Result<InstanceInfo<'_>> {
    let mut amazon_metadata = BTreeMap::new();
    let data_center = instance.object("dataCenterInfo")?;
    let data_center =
        data_center.map(|info| read_data_center(info, &mut amazon_metadata)).transpose()?;
    let metadata = instance.map("metadata")?;
    let host = instance.filled("hostName")?;

    let amazon_id = || {
        amazon_metadata.get("instance-id").filter(|id| !id.is_empty()).map(|id| id.clone().into())
    };
    let id = instance
        .filled("instanceId")?
        .or_else(|| {
            early_spring_id(host.as_deref()?, metadata.get("instanceId")?)
                .filter(|_| format == Format::Json)
        })
        .or_else(amazon_id)
        .or_else(|| host.clone())
        .ok_or(ReadError::Missing("instanceId"))?;
    let host = host.ok_or(ReadError::Missing("hostname"))?;
    let ip = instance.filled("ipAddr")?.ok_or(ReadError::Missing("ip address"))?;
    let app = instance.filled("app")?.ok_or(ReadError::Missing("appName"))?.to_uppercase().into();
    let data_center = data_center.ok_or(ReadError::Missing("dataCenterInfo"))?;
    let data_center = data_center.ok_or(ReadError::Missing("dataCenterInfo Name"))?;
    if data_center == DataCenter::Amazon {
        amazon_metadata.entry("instance-id".into()).or_insert_with(|| id.to_string());
    }

    let overridden = instance.status("overriddenStatus")?.or(instance.status("overriddenstatus")?);
    let port = instance.port("port", 7001, true)?;
    // Beside a plain port, a secure one is off until it is switched on. Alone, it can only be meant for use.
    let secure_port = instance.port("securePort", 7002, port.is_none())?;
    Ok(InstanceInfo {
        id,
        host,
        app,
        ip,
        status: instance.status("status")?.unwrap_or_default(),
        overridden: overridden.and_then(Status::as_override),
        port: port.unwrap_or(Port { number: 7001, enabled: true }),
        secure_port: secure_port.unwrap_or(Port { number: 7002, enabled: false }),
        metadata,
        details: Details {
            data_center: data_center.into(),
            amazon_metadata,
            ..read_details(instance)?
        },
        ..InstanceInfo::default()
    })
}

fn read_data_center(
    mut info: Object,
    amazon_metadata: &mut BTreeMap<String, String>,
) -> Result<Option<DataCenter>> {
    let Some(name) = info.filled("name")? else { return Ok(None) };
    let known = DataCenter::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(&name));
    let known = known.ok_or_else(|| info.invalid("name", "must be MyOwn, Amazon or Netflix"))?;
    if known == DataCenter::Amazon {
        amazon_metadata.extend(
            info.map("metadata")?.into_iter().map(|(key, value)| (key.into(), value.into())),
        );
    }
    Ok(Some(known))
}

/// Spring Cloud 1.0 had no `instanceId` field, and put the id in the metadata.
fn early_spring_id(host: &str, id: &str) -> Option<Cow<'static, str>> {
    (!id.is_empty())
        .then(|| if id.starts_with(host) { id.to_owned() } else { format!("{host}:{id}") }.into())
}

fn read_details(mut instance: Object) -> Result<Details> {
    let mut lease = instance.object("leaseInfo")?.unwrap_or_default();
    let mut seconds = |name| {
        Ok(lease.number::<i32>(name)?.and_then(|n| u32::try_from(n).ok()).filter(|&n| n > 0))
    };
    let (renewal_seconds, lease_seconds) =
        (seconds("renewalIntervalInSecs")?, seconds("durationInSecs")?);
    // Java reads this back as a signed number.
    let last_dirty =
        instance.number::<i64>("lastDirtyTimestamp")?.and_then(|time| u64::try_from(time).ok());
    let country_id = instance.number("countryId")?.filter(|&id| id != 1);
    let mut text = |name| Ok(instance.text(name)?.map(Cow::into_owned));
    Ok(Details {
        last_dirty,
        renewal_seconds,
        lease_seconds,
        country_id,
        vip: text("vipAddress")?,
        secure_vip: text("secureVipAddress")?,
        app_group: text("appGroupName")?.map(|name| name.to_uppercase()),
        home_page_url: text("homePageUrl")?,
        status_page_url: text("statusPageUrl")?,
        health_check_url: text("healthCheckUrl")?,
        secure_health_check_url: text("secureHealthCheckUrl")?,
        asg_name: text("asgName")?,
        sid: text("sid")?.filter(|sid| sid != "na" && sid != "unknown"),
        ..Details::default()
    })
}

/// An object whose fields are taken one at a time. Whatever is not asked for is ignored.
#[derive(Default)]
struct Object<'a> {
    /// What errors put before a field's name. Empty for the instance itself.
    path: &'static str,
    fields: Fields<'a>,
}

impl<'a> Object<'a> {
    fn new(name: &'static str, node: Node<'a>) -> Result<Self> {
        let path = if matches!(name, "the body" | "instance") { "" } else { name };
        match node {
            Node::Object(fields) => Ok(Self { path, fields }),
            // XML cannot tell an empty object from empty text.
            Node::Text(text) if text.trim().is_empty() => Ok(Self { path, fields: Fields::new() }),
            _ => Err(ReadError::Invalid { field: name.into(), problem: "must be an object" }),
        }
    }

    fn invalid(&self, name: &str, problem: &'static str) -> ReadError {
        let field = match (self.path, name) {
            (only, "$") | ("", only) => only.into(),
            (path, name) => format!("{path}.{name}"),
        };
        ReadError::Invalid { field, problem }
    }

    /// Takes the last field of this name, unless it is `null`.
    fn take(&mut self, name: &str) -> Option<Node<'a>> {
        let (_, node) = self.fields.iter_mut().rfind(|(candidate, _)| candidate == name)?;
        Some(std::mem::replace(node, Node::Null)).filter(|node| !matches!(node, Node::Null))
    }

    fn object(&mut self, name: &'static str) -> Result<Option<Self>> {
        self.take(name).map(|node| Self::new(name, node)).transpose()
    }

    fn text(&mut self, name: &str) -> Result<Option<Cow<'a, str>>> {
        match self.take(name) {
            None => Ok(None),
            Some(Node::Text(text)) => Ok(Some(text)),
            Some(_) => Err(self.invalid(name, "must be a string, a number or a boolean")),
        }
    }

    /// Text that is not blank. Go's client writes empty strings for what it does not set.
    fn filled(&mut self, name: &str) -> Result<Option<Cow<'a, str>>> {
        Ok(self.text(name)?.filter(|text| !text.trim().is_empty()))
    }

    fn parsed<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, &'static str>,
    ) -> Result<Option<T>> {
        self.filled(name)?
            .map(|text| parse(text.trim()).map_err(|problem| self.invalid(name, problem)))
            .transpose()
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        self.parsed(name, |text| {
            text.parse().map_err(|_| "must be a whole number, and not too large")
        })
    }

    fn status(&mut self, name: &str) -> Result<Option<Status>> {
        self.parsed(name, Status::from_eureka)
    }

    /// Reads `{"$": 80, "@enabled": "true"}` or a bare number. The arguments stand in for what is left out.
    fn port(&mut self, name: &'static str, number: u16, enabled: bool) -> Result<Option<Port>> {
        let mut port = match self.take(name) {
            None => return Ok(None),
            Some(bare @ (Node::Text(_) | Node::List)) => {
                Self { path: name, fields: vec![("$".into(), bare)] }
            }
            Some(node) => Self::new(name, node)?,
        };
        let flag =
            |text: &str| text.to_ascii_lowercase().parse().map_err(|_| "must be true or false");
        let enabled = port.parsed("@enabled", flag)?.unwrap_or(enabled);
        let given =
            port.parsed("$", |text| text.parse().map_err(|_| "must be a number from 0 to 65535"))?;
        if enabled && given.is_none() {
            let problem = r#"has no number: write it as {"$": 8080, "@enabled": "true"}"#;
            return Err(port.invalid("$", problem));
        }
        Ok(Some(Port { number: given.unwrap_or(number), enabled }))
    }

    fn map(&mut self, name: &'static str) -> Result<BTreeMap<Cow<'a, str>, Cow<'a, str>>> {
        let mut map = self.object(name)?.unwrap_or_default();
        let entries =
            std::mem::take(&mut map.fields).into_iter().filter(|(key, _)| key != "@class");
        entries
            .map(|(key, node)| match node {
                Node::Text(value) => Ok((key, value)),
                Node::Null => Ok((key, "null".into())),
                Node::Object(_) | Node::List => {
                    Err(map.invalid(&key, "must be a string, a number or a boolean"))
                }
            })
            .collect()
    }
}
