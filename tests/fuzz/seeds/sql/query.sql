SELECT "key", `v`, E'\'?', $a$?$a$ FROM p /* ? */ WHERE a=? AND b ?? 'c' -- ?
AND l=? # ?;