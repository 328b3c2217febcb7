//! The chart on a real `kube-apiserver`, and in networks that have only one kind of address.

mod admission;
mod networks;
