//! Decoding a report in bounded memory. An entry of two bytes takes a hundred times that once it is decoded.

use bytes::{Buf, BufMut};
use muster_proto::turbine::ReportRequest;
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, check_wire_type, decode_key, merge_loop},
};

use crate::reading::MAX_COMMANDS;

/// More than are kept, since the ones that an instance already has may stand anywhere in the list.
const MAX_DECODED_COMMANDS: usize = 10 * MAX_COMMANDS;
const MAX_ATTEMPTS: usize = 10_000;
const MAX_SKIPPED: usize = 100;
/// The number of the field `skipped`.
const SKIPPED: u32 = 3;

/// A report, less the ends of lists that are too long.
#[derive(Debug, Default)]
pub(super) struct Trimmed(pub(super) ReportRequest);

impl Message for Trimmed {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if tag != SKIPPED {
            self.0.merge_field(tag, wire_type, buffer, context)?;
            self.0.commands.truncate(MAX_DECODED_COMMANDS);
            self.0.attempts.truncate(MAX_ATTEMPTS);
            return Ok(());
        }
        check_wire_type(WireType::LengthDelimited, wire_type)?;
        let list = self.0.skipped.get_or_insert_default();
        merge_loop(list, buffer, context, |list, buffer, context| {
            let (tag, wire_type) = decode_key(buffer)?;
            list.merge_field(tag, wire_type, buffer, context)?;
            list.instances.truncate(MAX_SKIPPED);
            Ok(())
        })
    }

    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.0.encode_raw(buffer);
    }

    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::turbine::{CommandReport, Skipped, SkippedList};

    use super::*;

    fn report(commands: usize, skipped: usize) -> ReportRequest {
        let command = |at: usize| CommandReport { name: at.to_string(), ..Default::default() };
        let instance = |at: usize| Skipped { instance_id: at.to_string(), ..Default::default() };
        ReportRequest {
            reporter: Some(Default::default()),
            commands: (0..commands).map(command).collect(),
            skipped: Some(SkippedList { instances: (0..skipped).map(instance).collect() }),
            ..Default::default()
        }
    }

    #[test]
    fn only_the_ends_of_long_lists_are_lost() {
        let decoded = |report: ReportRequest| Trimmed::decode(&*report.encode_to_vec()).unwrap().0;
        let longest = report(MAX_DECODED_COMMANDS, MAX_SKIPPED);
        assert_eq!(decoded(report(0, 0)), report(0, 0));
        assert_eq!(decoded(longest.clone()), longest);
        assert_eq!(decoded(report(MAX_DECODED_COMMANDS + 1, MAX_SKIPPED + 1)), longest);
    }
}
