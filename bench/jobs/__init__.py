"""Every job, by group."""

from job import Job, Shape

from . import editing, features, flights, gates, loading, models, nightly, python, sampling, shapes, sql, versions


def groups(shape: Shape) -> dict[str, list[Job]]:
    return {
        "targets": [
            gates.GATES,
            features.ASOF,
            features.windows(shape),
            versions.UPSERT,
            *nightly.jobs(shape),
            *editing.JOBS,
        ],
        "loading": loading.JOBS,
        "sql": sql.JOBS,
        "models": [*models.jobs(shape), *flights.JOBS],
        "store": [*versions.JOBS, sampling.job(shape)],
        "python": python.jobs(shape),
        "shapes": shapes.jobs(shape),
    }
