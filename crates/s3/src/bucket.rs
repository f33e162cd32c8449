//! One bucket, for callers that wait.
//!
//! Invariant: every request may be sent twice, so a lost reply is only a delay.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::client::SpawnedReqwestConnector;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{
    Attribute, Attributes, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions,
};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::settings::{self, Variables};
use crate::wire::{Connector, plain};

/// A large object goes up or down in parts of this size, this many at once.
const PART: usize = 8 << 20;
const AT_ONCE: usize = 8;

static OPEN: Mutex<BTreeMap<String, Bucket>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Bucket {
    client: Arc<AmazonS3>,
    runtime: &'static Runtime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub key: String,
    pub size: u64,
    pub etag: Option<String>,
    pub modified: SystemTime,
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// With no `/` at the end.
    pub folders: Vec<String>,
}

impl Bucket {
    /// As the environment says. A process keeps one client, and its connections, for each bucket.
    pub fn open(name: &str) -> io::Result<Self> {
        let known = OPEN.lock().get(name).cloned();
        known.map_or_else(|| Self::connect(name, &settings::of_process()), Ok)
    }

    /// With these `AWS_` variables and none of the environment's, here and wherever this process opens it later.
    pub fn connect(name: &str, variables: &Variables) -> io::Result<Self> {
        static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
            let threads = rayon::current_num_threads().min(AT_ONCE);
            tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()
        });
        let client = settings::client(name, variables).map_err(|text| io::Error::new(ErrorKind::InvalidInput, text))?;
        let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let client = client.with_http_connector(Connector(SpawnedReqwestConnector::new(runtime.handle().clone())));
        let unfit = |_| io::Error::new(ErrorKind::InvalidInput, "an `AWS_` variable has a value that it cannot have");
        let bucket = Self { client: Arc::new(client.build().map_err(unfit)?), runtime };
        OPEN.lock().insert(name.to_owned(), bucket.clone());
        Ok(bucket)
    }

    pub fn objects(&self) -> Arc<dyn ObjectStore> {
        self.client.clone()
    }

    pub fn read(&self, key: &str) -> io::Result<Bytes> {
        self.ask(key, |client, key| async move { client.get(&key).await?.bytes().await })
    }

    /// Ranges that are under a megabyte apart share a request, and the requests go at once.
    pub fn read_ranges(&self, key: &str, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let wanted = ranges.to_vec();
        let parts = self.ask(key, |client, key| async move { client.get_ranges(&key, &wanted).await })?;
        let is_whole = parts.iter().zip(ranges).all(|(part, range)| part.len() as u64 == range.end - range.start);
        if is_whole { Ok(parts) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Copies just that version of the object. False if it has been replaced, before or meanwhile.
    pub fn download(&self, object: &Object, file: File) -> io::Result<bool> {
        let (size, etag, file) = (object.size, object.etag.clone(), Mutex::new(file));
        let copied = self.ask(&object.key, |client, key| async move {
            let (client, key, etag, file) = (&client, &key, &etag, &file);
            let part = |start: u64| async move {
                let range = Some((start..size.min(start + PART as u64)).into());
                let options = GetOptions { if_match: etag.clone(), range, ..GetOptions::default() };
                let part = client.get_opts(key, options).await?;
                // Not every server honours `If-Match`.
                let is_same = part.meta.size == size && same_tag(&part.meta.e_tag, etag);
                let (mut chunks, mut end) = (part.into_stream(), start);
                while let Some(chunk) = chunks.try_next().await? {
                    let mut file = file.lock();
                    if let Err(error) = file.seek(SeekFrom::Start(end)).and_then(|_| file.write_all(&chunk)) {
                        return Ok(Err(error));
                    }
                    end += chunk.len() as u64;
                }
                Ok::<_, Error>(Ok(is_same))
            };
            stream::iter((0..size).step_by(PART)).map(part).buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await
        });
        match copied {
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => Ok(false),
            parts => parts?.into_iter().try_fold(true, |all, is_same| Ok(all & is_same?)),
        }
    }

    pub fn head(&self, key: &str) -> io::Result<Option<Object>> {
        match self.ask(key, |client, key| async move { client.head(&key).await }) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(|found| Some(found.into())),
        }
    }

    /// Writes an object only if the key is free, and else fails with `AlreadyExists`.
    pub fn create(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        // Equal bytes would not prove an object ours: two writers can make the same entry.
        let (name, mark) = (Attribute::Metadata("writer".into()), uuid::Uuid::new_v4().simple().to_string());
        let attributes = Attributes::from_iter([(name.clone(), mark.clone())]);
        let bytes = bytes.to_vec();
        self.ask(key, |client, key| async move {
            let options = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
            let Err(error) = client.put_opts(&key, bytes.into(), options).await else { return Ok(()) };
            // An earlier attempt may have landed, with its reply lost.
            match client.get_opts(&key, GetOptions { head: true, ..GetOptions::default() }).await {
                Ok(found) if found.attributes.get(&name).is_some_and(|found| found.as_ref() == mark) => Ok(()),
                Err(unknown) if matches!(error, Error::AlreadyExists { .. }) => Err(unknown),
                _ => Err(error),
            }
        })
    }

    /// Whether the server keeps a conditional write from replacing an object. If so, an empty one is left at the key.
    pub fn honours_conditions(&self, key: &str) -> io::Result<bool> {
        self.ask(key, |client, key| async move {
            for _ in 0..2 {
                match client.put_opts(&key, Bytes::new().into(), PutMode::Create.into()).await {
                    Err(Error::AlreadyExists { .. }) => return Ok(true),
                    written => written?,
                };
            }
            client.delete(&key).await.ok();
            Ok(false)
        })
    }

    /// Whether [`Self::put`] sends this much in parts.
    pub fn is_large(bytes: &[u8]) -> bool {
        bytes.len() > 2 * PART
    }

    /// Writes an object whole, whether or not there is one.
    pub fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let bytes = Bytes::copy_from_slice(bytes);
        self.ask(key, |client, key| async move {
            if !Self::is_large(&bytes) {
                return client.put(&key, bytes.into()).await.map(drop);
            }
            let mut upload = client.put_multipart(&key).await?;
            let parts: Vec<_> = bytes.chunks(PART).map(|part| upload.put_part(bytes.slice_ref(part).into())).collect();
            let outcome = match stream::iter(parts).buffer_unordered(AT_ONCE).try_collect::<()>().await {
                Ok(()) => upload.complete().await.map(drop),
                failed => failed,
            };
            match outcome {
                // An upload that is complete is no longer known, should the request to complete it come again.
                Err(Error::NotFound { .. }) if client.head(&key).await?.size == bytes.len() as u64 => Ok(()),
                Err(error) => upload.abort().await.or(Ok(())).and(Err(error)),
                Ok(()) => Ok(()),
            }
        })
    }

    /// The server makes the copy.
    pub fn copy(&self, from: &str, to: &str) -> io::Result<()> {
        let to = parse(to)?;
        self.ask(from, |client, from| async move {
            match client.copy(&from, &to).await {
                // Not every server answers 404 if there is nothing to copy.
                Err(error) => client.head(&from).await.and(Err(error)),
                copied => copied,
            }
        })
    }

    /// A thousand to a request. One that is not there counts as deleted.
    pub fn delete(&self, keys: impl IntoIterator<Item = String>) -> io::Result<()> {
        let keys = keys.into_iter().map(|key| parse(&key)).collect::<io::Result<Vec<_>>>()?;
        self.ask("", |client, _| async move {
            client.delete_stream(stream::iter(keys).map(Ok).boxed()).map_ok(drop).try_collect().await
        })
    }

    /// All whose keys start with `prefix`. Unless `deeply`, those beyond a further `/` are given only as folders.
    pub fn list(&self, prefix: &str, deeply: bool) -> io::Result<Listing> {
        let prefix = Some(prefix.to_owned()).filter(|prefix| !prefix.is_empty());
        self.ask("", |client, _| async move {
            let (mut listing, mut page_token) = (Listing::default(), None);
            loop {
                let delimiter = (!deeply).then_some("/".into());
                let options = PaginatedListOptions { delimiter, page_token, ..PaginatedListOptions::default() };
                let page = client.list_paginated(prefix.as_deref(), options).await?;
                listing.objects.extend(page.result.objects.into_iter().map(Object::from));
                listing.folders.extend(page.result.common_prefixes.into_iter().map(String::from));
                page_token = page.page_token.filter(|token| !token.is_empty());
                if page_token.is_none() {
                    return Ok(listing);
                }
            }
        })
    }

    /// Waits on a plain channel, which is allowed on any thread, another runtime's too.
    fn ask<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        key: &str,
        request: impl FnOnce(Arc<AmazonS3>, Key) -> F,
    ) -> io::Result<T> {
        let ((sender, reply), request) = (std::sync::mpsc::sync_channel(1), request(self.client.clone(), parse(key)?));
        self.runtime.spawn(async move { sender.send(request.await).ok() });
        reply.recv().map_err(|_| io::Error::other("the request to S3 was cut short"))?.map_err(plain)
    }
}

fn parse(key: &str) -> io::Result<Key> {
    Key::parse(key).map_err(io::Error::other)
}

/// Some servers quote a tag in a header and not in a listing.
fn same_tag(one: &Option<String>, other: &Option<String>) -> bool {
    one.iter().zip(other).all(|(one, other)| one.trim_matches('"') == other.trim_matches('"'))
}

impl From<ObjectMeta> for Object {
    fn from(meta: ObjectMeta) -> Self {
        Self { key: meta.location.into(), size: meta.size, etag: meta.e_tag, modified: meta.last_modified.into() }
    }
}
