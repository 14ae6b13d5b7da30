import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  LinearScale,
  Tooltip,
  type ChartOptions,
  type Scale,
} from 'chart.js';
import type { JSX } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Activity } from '../../src/webhooks/admin/api-types.js';
import { formatLocalTime, formatNumber } from '../format.js';
import { createEventsHref, navigateTo } from '../router.js';

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Tooltip);

/** Top to bottom. Each has its own axis, because three failures matter beside a thousand events. */
const SERIES = [
  { metric: 'received', label: 'Received', color: '#4a7be0' },
  { metric: 'failed', label: 'Failed attempts', color: '#d9483d' },
  { metric: 'waiting', label: 'Peak backlog', color: '#c2850e' },
] as const;
type SeriesMetric = (typeof SERIES)[number]['metric'];
const DAY_MS = 86_400_000;
/** Separates the tick at one series' peak from the zero of the series above it. */
const AXIS_HEADROOM = 1.4;
const GRID_COLOR = '#8883';

/** The event list that a bar links to includes the events that reconciliation found. */
const getValue = (amounts: Activity['totals'], metric: SeriesMetric): number =>
  amounts[metric] + (metric === 'received' ? amounts.found : 0);

function createOptions(textColor: string): ChartOptions<'bar'> {
  const valueAxes = SERIES.toReversed().map(({ metric }) => [
    metric,
    {
      type: 'linear',
      position: 'left',
      stack: 'series',
      stackWeight: metric === 'received' ? 2 : 1,
      min: 0,
      suggestedMax: 1,
      afterDataLimits: (axis: Scale) => (axis.max *= AXIS_HEADROOM),
      afterBuildTicks: (axis: Scale) => (axis.ticks = [{ value: 0 }, { value: Math.round(axis.max / AXIS_HEADROOM) }]),
      bounds: 'data',
      grid: { color: GRID_COLOR },
      border: { display: false },
      ticks: { color: textColor, autoSkip: false },
    },
  ]);
  return {
    animation: false,
    locale: 'en',
    maintainAspectRatio: false,
    // The component handles input, so that the pointer and the keyboard share one selection.
    events: [],
    datasets: { bar: { grouped: false, categoryPercentage: 0.9 } },
    scales: {
      x: { grid: { display: false }, ticks: { color: textColor, maxRotation: 0, autoSkipPadding: 24 } },
      ...(Object.fromEntries(valueAxes) as object),
    },
  };
}

export function ActivityChart({ activity: { points, stepMs, totals } }: { activity: Activity }): JSX.Element {
  const canvas = useRef<HTMLCanvasElement>(null);
  const chartRef = useRef<Chart<'bar'>>(null);
  const [selectedIndex, setSelectedIndex] = useState<number>();
  const lastIndex = points.length - 1;
  const index = Math.min(selectedIndex ?? lastIndex, lastIndex);
  const point = points[index]!;
  const getEndTime = (at: string): string => new Date(Date.parse(at) + stepMs).toISOString();
  const intervalText = `${formatLocalTime(point.at).slice(0, 16)} to ${formatLocalTime(getEndTime(point.at)).slice(11, 16)}`;
  const valuesText = SERIES.map(({ metric, label }) => `${label}: ${formatNumber(getValue(point, metric))}`).join(', ');
  const getEventsHref = (at: string): string => createEventsHref({ from: at, to: getEndTime(at) });

  useLayoutEffect(() => {
    const options = createOptions(getComputedStyle(canvas.current!).color);
    const chart = (chartRef.current = new Chart(canvas.current!, { type: 'bar', data: { datasets: [] }, options }));
    return () => chart.destroy();
  }, []);

  useLayoutEffect(() => {
    const chart = chartRef.current!;
    const labelStart = points.length * stepMs > DAY_MS ? 5 : 11;
    chart.data.labels = points.map(({ at }) => formatLocalTime(at).slice(labelStart, 16));
    chart.data.datasets = SERIES.map(({ metric, label, color }) => ({
      label,
      yAxisID: metric,
      backgroundColor: color,
      // `null` draws no bar, so `minBarLength` applies only to values above zero.
      data: points.map((values) => getValue(values, metric) || null),
      minBarLength: 2,
    }));
    chart.update();
  }, [points]);

  useLayoutEffect(() => {
    const chart = chartRef.current!;
    const activeBars = SERIES.flatMap(({ metric }, datasetIndex) =>
      selectedIndex !== undefined && getValue(point, metric) > 0 ? [{ datasetIndex, index }] : [],
    );
    chart.setActiveElements(activeBars);
    chart.tooltip?.setActiveElements(activeBars, { x: 0, y: 0 });
    chart.update();
  }, [points, selectedIndex]);

  const selectIndex = (value: number): number => {
    const clamped = Math.max(0, Math.min(value, lastIndex));
    setSelectedIndex(clamped);
    return clamped;
  };
  const selectAtPointer = ({ clientX }: MouseEvent): number =>
    selectIndex(chartRef.current!.scales.x!.getValueForPixel(clientX - canvas.current!.getBoundingClientRect().x)!);
  // A tap only selects, because touch has no hover to read the values by.
  const handleClick = (event: MouseEvent): void => {
    const clickedIndex = selectAtPointer(event);
    if ((event as PointerEvent).pointerType === 'mouse') navigateTo(getEventsHref(points[clickedIndex]!.at));
  };
  const handleKeyDown = (event: KeyboardEvent): void => {
    if (event.key === 'Enter') navigateTo(getEventsHref(point.at));
    const targetIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: lastIndex }[event.key];
    if (targetIndex === undefined) return;
    event.preventDefault();
    selectIndex(targetIndex);
  };

  return (
    <figure class="card">
      <figcaption>
        {SERIES.map(({ metric, label, color }) => (
          <span>
            <span class="swatch" style={{ background: color }} /> {label}{' '}
            <strong>{formatNumber(getValue(totals, metric))}</strong>
          </span>
        ))}
      </figcaption>
      <div
        class="chart"
        role="slider"
        tabIndex={0}
        aria-label="Activity by interval. Arrow keys select an interval, and Enter lists its events."
        aria-valuemin={0}
        aria-valuemax={lastIndex}
        aria-valuenow={index}
        aria-valuetext={`${intervalText}. ${valuesText}`}
        onPointerMove={selectAtPointer}
        onClick={handleClick}
        onKeyDown={handleKeyDown}
        onFocus={() => selectIndex(index)}
      >
        <canvas ref={canvas} aria-hidden="true" />
      </div>
      <p class="chart-selection muted">
        <a href={getEventsHref(point.at)}>Events from {intervalText}</a> <span>{valuesText}</span>
      </p>
    </figure>
  );
}
