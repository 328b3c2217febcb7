//! The switches for `Forwarded` and `X-Forwarded-*`, by the WebFlux gateway's names and the MVC one's.

use http::header::FORWARDED;
use muster_net::interface_ip;
use muster_properties::Reader;

use super::setting;
use crate::exchange::Forwarding;

pub(super) fn read(reader: &Reader<'_>, forwarding: &mut Forwarding) -> anyhow::Result<()> {
    let is_off = |filter: &str, key: &str| {
        let webflux = setting(reader, &format!("{filter}.{key}"))?;
        let mvc = setting(reader, &format!("{filter}-request-headers-filter.{key}"))?;
        anyhow::Ok(webflux.or(mvc) == Some(false))
    };
    forwarding.omitted.extend(is_off("forwarded", "enabled")?.then_some(FORWARDED));
    let by = setting(reader, "forwarded.by.enabled")?.or(setting(reader, "forwarded-by-enabled")?);
    forwarding.by = (by == Some(true)).then(interface_ip);
    let all_off = is_off("x-forwarded", "enabled")?;
    for (word, header) in Forwarding::X_FORWARDED {
        let off = is_off("x-forwarded", &format!("{word}-enabled"))? || all_off;
        forwarding.omitted.extend(off.then(|| header.clone()));
        forwarding
            .replaced
            .extend(is_off("x-forwarded", &format!("{word}-append"))?.then_some(header));
    }
    Ok(())
}
