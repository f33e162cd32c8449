//! Accepts connections until it is asked to stop, and then lets the requests under way finish.
//!
//! Invariant: every connection has a deadline at every moment, so a silent or slow client cannot keep its place.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode, Uri};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tidegate_core::Cancel;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::exchange::Exchange;
use crate::limits::{ANSWER, ARRIVAL, CONNECTIONS, DRAIN, HEADER_BYTES, IDLE, LINGER};
use crate::{Listen, ListenError};

/// Handlers that plan SQL recurse deeply. A stack costs only the pages that are touched.
const STACK: usize = 64 << 20;

/// How soon a request to stop is noticed.
const GLANCE: Duration = Duration::from_millis(50);

type Observer = Box<dyn Fn(&Uri, StatusCode, Duration) + Send + Sync>;

/// Bound, but not yet answering: clients that connect now wait.
pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    token: Option<String>,
    observer: Observer,
}

struct Shared {
    exchange: Exchange,
    observer: Observer,
    places: Semaphore,
}

/// When a connection is cut, in milliseconds since it opened. Moving it touches no timer.
struct Deadline {
    opened: Instant,
    millis: AtomicU64,
}

impl Server {
    pub fn bind(listen: &Listen, default_port: u16) -> Result<Self, ListenError> {
        let token = listen.token()?;
        let address = SocketAddr::new(listen.host, listen.port.unwrap_or(default_port));
        let unavailable = |source| ListenError::Unavailable { address, source };
        let listener = std::net::TcpListener::bind(address).map_err(unavailable)?;
        let address = listener.local_addr().map_err(unavailable)?;
        Ok(Self { listener, address, token, observer: Box::new(|_, _, _| ()) })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Tells `observer` of each reply and how long it took, the guard's refusals included.
    pub fn observed(self, observer: impl Fn(&Uri, StatusCode, Duration) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Serves until `cancel` is interrupted. A handler that blocks must do so in `tokio::task::spawn_blocking`.
    pub fn run(self, router: Router, cancel: &Cancel) -> io::Result<()> {
        // The usual allowance of 1,024 open files would run out before the connections do.
        tidegate_system::allow_open_files(8 * CONNECTIONS as u64);

        // The other half is for the work that blocks, and for clients on the same machine.
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(threads).thread_stack_size(STACK).enable_all().build()?;
        let exchange = Exchange { router: TowerToHyperService::new(router.with_state(())), token: self.token };
        let shared = Arc::new(Shared { exchange, observer: self.observer, places: Semaphore::new(CONNECTIONS) });
        self.listener.set_nonblocking(true)?;
        let served = runtime.block_on(accept(self.listener, shared, cancel));
        runtime.shutdown_background();
        served
    }
}

async fn accept(listener: std::net::TcpListener, shared: Arc<Shared>, cancel: &Cancel) -> io::Result<()> {
    let (listener, open) = (TcpListener::from_std(listener)?, GracefulShutdown::new());
    while cancel.check().is_ok() {
        match timeout(GLANCE, listener.accept()).await {
            Ok(Ok((stream, _))) => drop(tokio::spawn(converse(stream, shared.clone(), open.watcher()))),
            // Out of files or memory for now, or a client gave up.
            Ok(Err(_)) => sleep(GLANCE).await,
            Err(_quiet) => {}
        }
    }
    drop(listener);
    timeout(DRAIN, open.shutdown()).await.ok();
    Ok(())
}

async fn converse(stream: TcpStream, shared: Arc<Shared>, watcher: Watcher) {
    stream.set_nodelay(true).ok();
    let place = shared.places.try_acquire();
    let deadline = Deadline { opened: Instant::now(), millis: AtomicU64::new(0) };
    let (shared, deadline, has_room) = (&*shared, &deadline, place.is_ok());
    deadline.set(deadline.opened + if has_room { ARRIVAL } else { LINGER });
    let service = service_fn(|request: hyper::Request<_>| async move {
        let (began, uri) = (Instant::now(), request.uri().clone());
        deadline.set(began + ARRIVAL + ANSWER + LINGER);
        let mut response = shared.exchange.reply(request, has_room).await;
        if !has_room {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let ended = Instant::now();
        deadline.set(ended + IDLE);
        (shared.observer)(&uri, response.status(), ended - began);
        Ok::<_, Infallible>(response)
    });
    let mut settings = http1::Builder::new();
    settings.max_header_size(HEADER_BYTES).header_read_timeout(None).writev(false);
    let connection = watcher.watch(settings.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = connection => {}
        () = deadline.passed() => {}
    }
}

impl Deadline {
    fn set(&self, time: Instant) {
        self.millis.store((time - self.opened).as_millis() as u64, Relaxed);
    }

    async fn passed(&self) {
        while let Some(left) = Duration::from_millis(self.millis.load(Relaxed)).checked_sub(self.opened.elapsed()) {
            sleep(left.min(ARRIVAL)).await;
        }
    }
}
