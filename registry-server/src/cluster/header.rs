//! How each of chitchat's messages begins on the wire.

pub(super) const SYN: [u8; 4] = of_type(0);
pub(super) const SYN_ACK: [u8; 4] = of_type(1);
pub(super) const ACK: [u8; 4] = of_type(2);

/// The magic number and the protocol version come before the type.
const fn of_type(message_type: u8) -> [u8; 4] {
    [0x53, 0xb0, 0, message_type]
}
