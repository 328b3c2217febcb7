//! Steers an application's rollouts, and sets or releases its hold.

use muster_net::Link;
use muster_proto::{
    config::Selector,
    rollout::{
        Action, ControlRequest, ReleaseRequest, SetHoldRequest, rollouts_client::RolloutsClient,
    },
};

use super::{Outcome, send::send};
use crate::{
    feed::operations::Stage,
    upstream::{Links, Upstream},
};

pub(super) async fn control(links: &Links, selector: Selector, action: Action) -> Outcome {
    let request = ControlRequest { selector: Some(selector), action: action.into() };
    let control =
        |link: Link, request| async move { RolloutsClient::new(link).control(request).await };
    let rollouts = send(links, Upstream::Config, request, control).await?.rollouts;
    let state = rollouts.first().map(|it| it.state()).unwrap_or_default();
    Ok((Stage::Done, format!("The rollout is {}.", state.name())))
}

pub(super) async fn roll_back(links: &Links, selector: Selector, commit: &str) -> Outcome {
    let request = SetHoldRequest { selector: Some(selector), commit: commit.to_owned() };
    let hold =
        |link: Link, request| async move { RolloutsClient::new(link).set_hold(request).await };
    let pins = send(links, Upstream::Config, request, hold).await?.pins;
    let commits: Vec<_> = pins.iter().map(ToString::to_string).collect();
    Ok((Stage::Done, format!("It is held at {}.", commits.join(" and "))))
}

pub(super) async fn release(links: &Links, selector: Selector) -> Outcome {
    let request = ReleaseRequest { application: selector.application, label: selector.label };
    let release =
        |link: Link, request| async move { RolloutsClient::new(link).release(request).await };
    send(links, Upstream::Config, request, release).await?;
    Ok((Stage::Done, "The hold is released.".to_owned()))
}
