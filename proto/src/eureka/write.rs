//! Writes Eureka's documents, piece by piece, so that a list can be assembled from cached parts.

use std::fmt::{self, Write as _};

use super::{DataCenter, Details, Format, InstanceInfo, Port, Status, xml};

/// What a list's rows are wrapped in.
#[derive(Debug)]
pub enum Envelope {
    Applications {
        version: i64,
        hash: String,
    },
    /// For the rows of one service, of which there is at least one.
    Application,
}

/// A document, or a stretch of one, being written.
#[derive(Debug)]
pub struct Writer {
    format: Format,
    out: String,
}

impl Writer {
    pub fn new(format: Format) -> Self {
        Self { format, out: String::new() }
    }

    pub fn finish(self) -> String {
        self.out
    }

    /// Writes the document that `GET apps/{app}/{id}` answers with.
    pub fn instance_document(&mut self, instance: &InstanceInfo) {
        self.either(r#"{"instance":"#, "");
        self.instance(instance);
        self.either("}", "");
    }

    /// Writes the document that `GET status` answers with. The misspelling is Eureka's.
    pub fn status_document(&mut self, version: &str) {
        self.either("{", "<com.netflix.eureka.util.StatusInfo>");
        self.object("generalStats", None, |stats| stats.text("muster-version", version));
        self.number("isHeathly", true);
        self.either("}", "</com.netflix.eureka.util.StatusInfo>");
    }

    /// What goes before and after the applications of a list.
    pub fn envelope(format: Format, envelope: &Envelope, is_empty: bool) -> [String; 2] {
        let (mut head, mut tail) = (Self::new(format), Self::new(format));
        if !is_empty {
            tail.close_application();
        }
        if let Envelope::Applications { version, hash } = envelope {
            head.either(r#"{"applications":{"#, "<applications>");
            head.quoted("versions__delta", version);
            head.text("apps__hashcode", hash);
            head.either(r#","application":["#, "");
            tail.either("]}}", "</applications>");
        } else {
            head.either(r#"{"application":"#, "");
            tail.either("}", "");
        }
        [head.out, tail.out]
    }

    pub fn open_application(&mut self, app: &str) {
        self.either("{", "<application>");
        self.text("name", app);
        self.either(r#","instance":["#, "");
    }

    pub fn close_application(&mut self) {
        self.either("]}", "</application>");
    }

    /// Goes between two instances, or two applications.
    pub fn separator(&mut self) {
        self.either(",", "");
    }

    /// Writes the fields in Eureka's order, which its streaming Java reader depends on in places.
    pub fn instance(&mut self, instance: &InstanceInfo) {
        let InstanceInfo { details, times, .. } = instance;
        self.either("{", "<instance>");
        self.text("instanceId", &instance.id);
        self.text("hostName", &instance.host);
        self.text("app", &instance.app);
        self.text("ipAddr", &instance.ip);
        self.optional("sid", &details.sid);
        self.text("status", instance.status.name());
        let override_name =
            if self.format == Format::Json { "overriddenStatus" } else { "overriddenstatus" };
        self.text(override_name, instance.overridden.unwrap_or(Status::Unknown).name());
        self.port("port", instance.port);
        self.port("securePort", instance.secure_port);
        self.number("countryId", details.country_id.unwrap_or(1));
        self.data_center(details);
        self.object("leaseInfo", None, |lease| {
            lease.number(
                "renewalIntervalInSecs",
                details.renewal_seconds.unwrap_or(Details::DEFAULT_RENEWAL_SECONDS),
            );
            lease.number(
                "durationInSecs",
                details.lease_seconds.unwrap_or(Details::DEFAULT_LEASE_SECONDS),
            );
            lease.number("registrationTimestamp", times.registered);
            lease.number("lastRenewalTimestamp", times.renewed);
            lease.number("evictionTimestamp", 0);
            lease.number("serviceUpTimestamp", times.up_since);
        });
        let class = instance.metadata.is_empty().then_some("java.util.Collections$EmptyMap");
        self.object("metadata", class, |map| {
            instance.metadata.iter().for_each(|(key, value)| map.entry(key, value))
        });
        self.optional("appGroupName", &details.app_group);
        self.optional("homePageUrl", &details.home_page_url);
        self.optional("statusPageUrl", &details.status_page_url);
        self.optional("healthCheckUrl", &details.health_check_url);
        self.optional("secureHealthCheckUrl", &details.secure_health_check_url);
        self.optional("vipAddress", &details.vip);
        self.optional("secureVipAddress", &details.secure_vip);
        self.text("isCoordinatingDiscoveryServer", "false");
        self.quoted("lastUpdatedTimestamp", times.updated);
        self.quoted("lastDirtyTimestamp", details.last_dirty.unwrap_or(times.registered));
        self.text("actionType", instance.action.name());
        self.optional("asgName", &details.asg_name);
        self.either("}", "</instance>");
    }

    fn data_center(&mut self, details: &Details) {
        let is_amazon = details.data_center() == DataCenter::Amazon;
        let class = if is_amazon {
            "com.netflix.appinfo.AmazonInfo"
        } else {
            "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo"
        };
        self.object("dataCenterInfo", Some(class), |info| {
            info.text("name", details.data_center().name());
            if is_amazon {
                let entries = details.amazon_metadata.iter();
                info.object("metadata", None, |map| {
                    entries.for_each(|(key, value)| map.entry(key, value))
                });
            }
        });
    }

    fn port(&mut self, name: &str, Port { number, enabled }: Port) {
        match self.format {
            Format::Json => {
                self.number(name, format_args!(r#"{{"$":{number},"@enabled":"{enabled}"}}"#))
            }
            Format::Xml => {
                self.display(format_args!(r#"<{name} enabled="{enabled}">{number}</{name}>"#))
            }
        }
    }

    fn object(&mut self, name: &str, class: Option<&str>, fields: impl FnOnce(&mut Self)) {
        match (self.format, class) {
            (Format::Json, _) => self.field(name, |object| {
                object.out.push('{');
                class.into_iter().for_each(|class| object.text("@class", class));
                fields(object);
                object.out.push('}');
            }),
            (Format::Xml, None) => self.field(name, fields),
            (Format::Xml, Some(class)) => {
                self.out.extend(["<", name, " class=\"", class, "\">"]);
                fields(self);
                self.out.extend(["</", name, ">"]);
            }
        }
    }

    /// Writes a map's entry, whose key is a user's text. The one key that a format cannot carry is left out.
    fn entry(&mut self, key: &str, value: &str) {
        match self.format {
            // Readers take `@class` for the name of a Java class.
            Format::Json if key == "@class" => {}
            Format::Json => {
                self.comma();
                self.string(key);
                self.out.push(':');
                self.string(value);
            }
            Format::Xml if key.is_empty() => {}
            Format::Xml => {
                let mut name = String::with_capacity(key.len());
                xml::push_name(&mut name, key);
                self.text(&name, value);
            }
        }
    }

    fn optional(&mut self, name: &str, value: &Option<String>) {
        if let Some(value) = value {
            self.text(name, value);
        }
    }

    fn text(&mut self, name: &str, value: &str) {
        self.field(name, |field| field.string(value));
    }

    fn number(&mut self, name: &str, value: impl fmt::Display) {
        self.field(name, |field| field.display(value));
    }

    /// Writes a number that JSON carries as a string.
    fn quoted(&mut self, name: &str, value: impl fmt::Display) {
        self.field(name, |field| {
            field.either("\"", "");
            field.display(value);
            field.either("\"", "");
        });
    }

    /// Writes a field whose name needs no escaping.
    fn field(&mut self, name: &str, value: impl FnOnce(&mut Self)) {
        match self.format {
            Format::Json => {
                self.comma();
                self.out.extend(["\"", name, "\":"]);
                value(self);
            }
            Format::Xml => {
                self.out.extend(["<", name, ">"]);
                value(self);
                self.out.extend(["</", name, ">"]);
            }
        }
    }

    fn comma(&mut self) {
        if !self.out.ends_with('{') {
            self.out.push(',');
        }
    }

    fn string(&mut self, text: &str) {
        match self.format {
            Format::Xml => xml::push_text(&mut self.out, text),
            Format::Json if text.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) => {
                self.display(serde_json::Value::from(text));
            }
            Format::Json => self.out.extend(["\"", text, "\""]),
        }
    }

    fn display(&mut self, value: impl fmt::Display) {
        write!(self.out, "{value}").expect("a String takes any text");
    }

    fn either(&mut self, json: &str, xml: &str) {
        self.out.push_str(if self.format == Format::Json { json } else { xml });
    }
}
