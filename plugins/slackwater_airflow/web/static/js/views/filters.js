// The filters that the jobs and the savings share.

import { h } from "../dom.js";
import { linkWith } from "../route.js";

const LABELS = { team: "Team", site: "Site", dag: "DAG" };

/** The address's filters, as the server names them. */
export const filtersOf = ({ team, site, dag }) => ({ team, site, dag_id: dag });

/** A button for each filter in force, which removes it. `more` has the labels of the view's own filters. */
export const activeFilters = (params, more = {}) =>
  Object.entries({ ...LABELS, ...more })
    .filter(([name]) => params[name])
    .map(([name, label]) =>
      h(
        "a.button.clip.filter",
        { href: linkWith({ [name]: null, from: null }), title: "Remove this filter" },
        `× ${label}: ${params[name]}`,
      ),
    );
