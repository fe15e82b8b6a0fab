// Says that the server ran out of room, since any list or total may then lack graphs.

import { notice } from "./dom.js";
import { count, moment } from "./format.js";

/** Takes `evicted` of /v1/status. */
export const evictionNotice = ({ graphs, up_to: upTo }) =>
  graphs > 0 &&
  notice(
    `${count(graphs, "graph")} had to be removed early.`,
    `Those last heard up to ${moment(upTo * 1000)} are gone. `,
    "To keep more, raise the server's --retention-size.",
  );
