//! Work on many hosts at once.

use futures::{StreamExt, stream};

/// Bounds the work in flight, such as logins through one jump host.
const PARALLEL_HOSTS: usize = 64;

/// Does `work` for each of `items`, and returns the results in their order.
pub async fn in_parallel<T, R>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> R,
) -> Vec<R> {
    let work = &work;
    let numbered =
        stream::iter(items.into_iter().enumerate()).map(async |(n, item)| (n, work(item).await));
    let mut results: Vec<_> = numbered.buffer_unordered(PARALLEL_HOSTS).collect().await;
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
