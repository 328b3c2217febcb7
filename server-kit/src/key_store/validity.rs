//! Reads when an X.509 certificate is valid, as RFC 5280 lays it out in section 4.1.

use std::ops::Range;

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::asn1::Element;

const VERSION_TAG: u8 = 0xa0;
const UTC_TIME_TAG: u8 = 0x17;

/// `None` if `der` is not a certificate.
pub(crate) fn validity(der: &[u8]) -> Option<Range<Timestamp>> {
    let ([signed], _) = Element(der.to_vec()).fields().ok()?;
    let fields = signed.sequence().ok()?;
    // The version may be left out. The serial number, the algorithm and the issuer come next.
    let mut fields = fields.iter().skip_while(|field| field.0.first() == Some(&VERSION_TAG));
    let ([from, until], _) = fields.nth(3)?.fields().ok()?;
    Some(time(&from)?..time(&until)?)
}

fn time(Element(encoded): &Element) -> Option<Timestamp> {
    let ([tag, _length], digits) = encoded.split_first_chunk::<2>()?;
    let digits = str::from_utf8(digits).ok()?;
    let century = match *tag {
        UTC_TIME_TAG if digits < "50" => "20",
        UTC_TIME_TAG => "19",
        _ => "",
    };
    let time = DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{digits}")).ok()?;
    // The last second of 9999 stands for no end, and is past what a timestamp holds.
    Some(Offset::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX))
}
