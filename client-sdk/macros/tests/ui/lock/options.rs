use muster_macros::lock;

#[lock(key = "cart")]
async fn no_handle() -> Result<(), ()> { Ok(()) }

#[lock(LOCKS, timeout = "2s")]
async fn unknown_option() -> Result<(), ()> { Ok(()) }

#[lock(LOCKS, wait = 2000)]
async fn no_unit() -> Result<(), ()> { Ok(()) }

#[lock(LOCKS, lease = "forever")]
async fn endless_lease() -> Result<(), ()> { Ok(()) }

#[lock(LOCKS, lease = "2s", fixed_lease = "3s")]
async fn two_leases() -> Result<(), ()> { Ok(()) }

#[lock(LOCKS, key = "cart:{card}")]
async fn unknown_argument(_cart: u64) -> Result<(), ()> { Ok(()) }

#[lock(LOCKS, key = "cart:{_cart")]
async fn open_brace(_cart: u64) -> Result<(), ()> { Ok(()) }

#[lock(LOCKS)]
fn blocking() -> Result<(), ()> { Ok(()) }

fn main() {}
