//! One slow or misbehaving party cannot spend what all share.
