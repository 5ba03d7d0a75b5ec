import type { AuditReport } from "../protocol";
import type { Page } from "../state/page";
import { Dialog } from "./Dialog";
import { Pending } from "./Pending";

export function ReportDialog({ page }: { page: Page }) {
  const loadReport = () => page.labels.waitForWrites().then(() => page.client("get_audit_report", {}));
  return (
    <Dialog page={page} class="report" title="Estimates, with 95% intervals">
      <Pending load={loadReport} waitingText="Computing…">
        {(report) => <ReportTable page={page} report={report} />}
      </Pending>
    </Dialog>
  );
}

function ReportTable({ page, report }: { page: Page; report: AuditReport }) {
  const scale = 100 / Math.max(...report.classes.map(({ proportion }) => proportion[2]));
  const format = (fraction: number) => (100 * fraction).toFixed(1);
  return (
    <>
      <p>Accuracy on the images that you have not labelled: {report.accuracy}</p>
      <div class="table-frame">
        <table>
          <tr>
            {["Class", "Images", "Proportion", "", ...report.group_names, "Precision", "Recall"].map(
              (heading, index) => (
                <th key={index}>{heading}</th>
              ),
            )}
          </tr>
          {report.classes.map(({ name, count, proportion: [value, low, high], ...row }) => (
            <tr key={name} style={page.classes.getColorStyle(name)}>
              <th>{name}</th>
              <td>{count.toLocaleString("en")}</td>
              <td>
                {format(value)}% ({format(low)} to {format(high)})
              </td>
              <td class="bar">
                <div style={{ width: `${scale * value}%` }} />
                <span style={{ left: `${scale * low}%`, width: `${scale * (high - low)}%` }} />
              </td>
              {[...row.group_proportions, row.precision, row.recall].map((text, index) => (
                <td key={index}>{text}</td>
              ))}
            </tr>
          ))}
        </table>
      </div>
    </>
  );
}
