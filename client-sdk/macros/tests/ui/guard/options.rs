use muster_macros::{breaker, retry};

#[breaker]
async fn no_handle() -> Result<(), ()> { Ok(()) }

#[breaker(fallback = other)]
async fn option_before_handle() -> Result<(), ()> { Ok(()) }

#[retry("saving")]
async fn name_for_handle() -> Result<(), ()> { Ok(()) }

#[retry(SAVING, fallback = other)]
async fn option_of_the_other_attribute() -> Result<(), ()> { Ok(()) }

#[breaker(RANKING, fallback = "other")]
async fn quoted_as_in_java() -> Result<(), ()> { Ok(()) }

#[retry(SAVING, when = one, when = two)]
async fn repeated_option() -> Result<(), ()> { Ok(()) }

fn main() {}
