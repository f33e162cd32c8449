//! Each group as one Redis hash, `tidegate:PROJECT:INSTANCE:GROUP`.
//!
//! One key is flushed, evicted or restored as a whole, so the header that comes with each read vouches for the rest.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Client, Cmd, Connection, FromRedisValue, RedisResult, cmd};

use super::{Draft, HEADER, Place, Store, Values, Writes};
use crate::{Error, Header, Result};

const READ_TIMEOUT: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_IDLE: usize = 64;

/// Takes the header's field, the value that it must have, and then fields and values. An empty value deletes.
const WRITE: &str = "
if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
for i = 3, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
return 1";
/// Moves a draft into place. `UNLINK` frees the old hash without holding up other clients.
const PUBLISH: &str = "
if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
redis.call('UNLINK', KEYS[2])
redis.call('RENAME', KEYS[1], KEYS[2])
return 1";

#[derive(Clone)]
pub struct Redis {
    client: Client,
    /// The key of the set of groups, and the start of each group's.
    prefix: String,
    idle: Arc<Mutex<Vec<Connection>>>,
}

struct Group {
    redis: Redis,
    name: String,
    key: String,
}

struct Filling<'a> {
    group: &'a Group,
    key: String,
    /// In the header's place, so that a flush in the meantime is noticed.
    mark: Vec<u8>,
}

impl Redis {
    /// It connects when it is first used.
    pub fn new(url: &str, project: &str, instance: &str) -> Result<Self> {
        Ok(Self { client: Client::open(url)?, prefix: format!("tidegate:{project}:{instance}"), idle: Arc::default() })
    }

    fn keys(&self, group: &str) -> [String; 2] {
        [format!("{}:{group}", self.prefix), format!("{}:{group}+filling", self.prefix)]
    }

    fn ask<T: FromRedisValue>(&self, command: &Cmd, timeout: Duration) -> Result<T> {
        let ask = |mut connection: Connection| -> RedisResult<T> {
            connection.set_read_timeout(Some(timeout))?;
            let answer = command.query(&mut connection)?;
            // After an error a connection may still owe an answer, so only a sound one is used again.
            let mut idle = self.idle.lock();
            if idle.len() < MOST_IDLE {
                idle.push(connection);
            }
            Ok(answer)
        };
        let idle = self.idle.lock().pop();
        match idle.map(ask) {
            // Redis may have closed it while it was idle.
            Some(Err(error)) if error.is_io_error() && !error.is_timeout() => self.idle.lock().clear(),
            Some(answer) => return Ok(answer?),
            None => {}
        }
        let connection = self.client.get_connection_with_timeout(READ_TIMEOUT)?;
        connection.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(ask(connection)?)
    }

    fn write(&self, key: &str, before: &[u8], after: &[u8], writes: &Writes) -> Result<()> {
        let mut command = cmd("EVAL");
        command.arg(WRITE).arg(1).arg(key).arg(HEADER).arg(before);
        for (field, value) in writes {
            command.arg(field.as_slice()).arg(value.as_deref().unwrap_or_default());
        }
        self.guarded(command.arg(HEADER).arg(after))
    }

    fn guarded(&self, script: &Cmd) -> Result<()> {
        if self.ask(script, WRITE_TIMEOUT)? { Ok(()) } else { Err(Error::Lost) }
    }
}

impl Place for Redis {
    fn store(&self, group: &str) -> Box<dyn Store> {
        let [key, _] = self.keys(group);
        Box::new(Group { redis: self.clone(), name: group.to_owned(), key })
    }

    fn keep_only(&self, groups: &[&str]) -> Result<()> {
        let all: Vec<String> = self.ask(cmd("SMEMBERS").arg(&self.prefix), READ_TIMEOUT)?;
        for group in all.iter().filter(|group| !groups.contains(&group.as_str())) {
            self.ask::<()>(cmd("UNLINK").arg(&self.keys(group)), WRITE_TIMEOUT)?;
            self.ask::<()>(cmd("SREM").arg(&self.prefix).arg(group), WRITE_TIMEOUT)?;
        }
        Ok(())
    }
}

impl Store for Group {
    fn get(&self, keys: &[&[u8]]) -> Result<(Header, Values)> {
        let mut values: Values = self.redis.ask(cmd("HMGET").arg(&self.key).arg(keys).arg(HEADER), READ_TIMEOUT)?;
        Ok((values.pop().flatten().as_deref().and_then(Header::read).ok_or(Error::Lost)?, values))
    }

    fn write(&self, before: &Header, after: &Header, writes: &Writes) -> Result<()> {
        self.redis.write(&self.key, &before.bytes(), &after.bytes(), writes)
    }

    fn draft(&self) -> Result<Box<dyn Draft + '_>> {
        let (redis, mark) = (&self.redis, Header::default().after(0).bytes());
        let [_, key] = redis.keys(&self.name);
        redis.ask::<()>(cmd("SADD").arg(&redis.prefix).arg(&self.name), WRITE_TIMEOUT)?;
        redis.ask::<()>(cmd("UNLINK").arg(&key), WRITE_TIMEOUT)?;
        redis.ask::<()>(cmd("HSET").arg(&key).arg(HEADER).arg(mark.as_slice()), WRITE_TIMEOUT)?;
        Ok(Box::new(Filling { group: self, key, mark }))
    }
}

impl Draft for Filling<'_> {
    fn write(&mut self, writes: &Writes) -> Result<()> {
        self.group.redis.write(&self.key, &self.mark, &self.mark, writes)
    }

    fn publish(self: Box<Self>, header: &Header) -> Result<()> {
        let mut command = cmd("EVAL");
        command.arg(PUBLISH).arg(2).arg(&self.key).arg(&self.group.key);
        self.group.redis.guarded(command.arg(HEADER).arg(self.mark.as_slice()).arg(header.bytes().as_slice()))
    }
}
