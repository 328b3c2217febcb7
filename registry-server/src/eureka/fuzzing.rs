//! What the targets in `tests/fuzz/` call. It is no part of the crate's API.

use super::wire::{Details, Format, InstanceInfo, Writer};

const FORMATS: [Format; 2] = [Format::Json, Format::Xml];

/// Reads a registration's body in both formats. Panics unless what is accepted can be served in both, unchanged.
pub fn eureka_body(body: &str) {
    for format in FORMATS {
        let Ok(mut instance) = InstanceInfo::read(body, format) else { continue };
        // A client may leave these out, and is served them all the same.
        let Details { renewal_seconds, lease_seconds, last_dirty, .. } = &mut instance.details;
        renewal_seconds.get_or_insert(Details::DEFAULT_RENEWAL_SECONDS);
        lease_seconds.get_or_insert(Details::DEFAULT_LEASE_SECONDS);
        last_dirty.get_or_insert(0);
        FORMATS.into_iter().for_each(|format| read_back(&instance, format));
    }
}

fn read_back(instance: &InstanceInfo, format: Format) {
    let mut writer = Writer::new(format);
    writer.instance_document(instance);
    let served = writer.finish();
    let read =
        InstanceInfo::read(&served, format).unwrap_or_else(|error| panic!("{error}: {served}"));
    let beyond_xml = served.contains(char::REPLACEMENT_CHARACTER)
        || instance.metadata.contains_key("")
        || instance.details.amazon_metadata.contains_key("");
    if format == Format::Json || !beyond_xml {
        assert_eq!(read, *instance, "{served}");
    }
}
